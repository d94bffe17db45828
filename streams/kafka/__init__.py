"""Connections, topics, reading and the schema registry: what any client of Kafka needs."""

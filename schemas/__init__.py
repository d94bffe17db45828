"""The records on every topic, their Avro schemas, and the codec."""

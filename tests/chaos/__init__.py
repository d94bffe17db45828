"""Seeded faults under load, with real processes on real Kafka: `python -m tests.chaos`."""

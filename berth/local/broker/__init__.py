"""A real Apache Kafka on loopback, for laptops, `berth run` and tests."""

from berth.local.broker.distribution import BrokerError, data_folder, tool_command
from berth.local.broker.local import LocalKafka

__all__ = ["BrokerError", "LocalKafka", "data_folder", "tool_command"]

"""What can go wrong with Kafka and the schema registry."""


class StreamError(Exception):
    """Kafka, or what a zone has in it, is not as it needs to be."""


class BrokerDown(StreamError):
    """No broker answers."""


class RegistryDown(StreamError):
    """The schema registry does not answer, or will not. It says nothing about any record."""


class FatalError(StreamError):
    """Trying again cannot help: the operator must act."""


class Unfit(StreamError):
    """This process would decide wrongly as things stand. Another may not."""

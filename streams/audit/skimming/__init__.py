"""Reads fields of many Avro records as columns of numbers, and builds no Python object for them."""

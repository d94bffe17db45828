"""A zone's state on disk, in RocksDB."""

"""Saves, loads and applies the plans of `allocator.defrag`."""

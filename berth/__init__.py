"""Berth, an event-streaming VM allocator."""

"""Follows another scheduler, and tells what Berth would have done. It sends nothing."""

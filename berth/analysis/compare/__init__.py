"""Runs policies side by side on the same requests, and reports how tightly each one packs."""

"""Sending inputs, awaiting their decisions, and reading a zone's outputs."""

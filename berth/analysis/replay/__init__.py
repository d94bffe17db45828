"""Reads the past out of a zone's ledger."""

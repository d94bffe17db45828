"""Indexes that follow the ledger into SQLite, to show VMs and to add up usage."""

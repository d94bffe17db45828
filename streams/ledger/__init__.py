"""Reading the ledger, and the copies and snapshots that are made from it."""

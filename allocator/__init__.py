"""Decisions only, no I/O: the zone model, rules, engine and reconcile step."""

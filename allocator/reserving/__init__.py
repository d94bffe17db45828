"""Reservations: finding room for them, drawing on them, and keeping them through changes."""

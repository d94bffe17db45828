"""The allocation table: each claim on room is a row, and one kernel applies them all."""

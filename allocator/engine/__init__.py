"""Chooses a machine for one VM: `cached` does it fast, and `full_scan` plainly. They agree."""

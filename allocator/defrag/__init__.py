"""Plans moves that empty machines, or that make room. It leaves the zone as it found it."""

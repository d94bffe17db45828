"""Takes in a fleet that already runs, and tells how a later listing differs from the zone."""

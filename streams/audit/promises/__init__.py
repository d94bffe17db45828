"""What the zone has promised, as a reservation or as failover headroom, is there when needed."""

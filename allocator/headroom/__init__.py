"""Failover headroom: proving that the VMs of failed machines could restart, and seeing to it."""

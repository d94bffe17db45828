"""Requests and VMs that wait for room: when each is tried again, and what is held for it."""

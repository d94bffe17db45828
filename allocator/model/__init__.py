"""A zone as it stands: its machines, its VMs, and all that holds room."""

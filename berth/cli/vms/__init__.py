"""Commands that ask for VMs, and follow or explain the decisions."""

"""Makes room for a request that fits nowhere, by choosing evictable VMs to end."""

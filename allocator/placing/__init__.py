"""Finding machines and victims for VMs, and saying why there are none. It commits nothing."""

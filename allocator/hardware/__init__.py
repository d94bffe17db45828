"""NUMA nodes and devices: the parts of a machine, and where on them a VM sits."""

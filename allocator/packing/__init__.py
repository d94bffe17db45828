"""What the packing rules learn from a zone: lifetimes, and which resources are scarce."""

"""Commands for machines and the VMs' moves between them."""

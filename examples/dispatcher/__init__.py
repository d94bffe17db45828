"""Carries out Berth's placements on libvirt hosts. See README.md."""

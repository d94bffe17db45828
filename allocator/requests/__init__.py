"""What becomes of each kind of tenant's request."""

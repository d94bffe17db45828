"""Commands for a zone's topics and history."""

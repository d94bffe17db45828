"""All that comes on `inventory` and `config`, and the work that follows from it."""

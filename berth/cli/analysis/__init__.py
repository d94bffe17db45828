"""Commands that make traces and play them."""

"""Commands that say who may use a zone through a gateway."""

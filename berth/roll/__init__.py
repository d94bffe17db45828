"""Rolling maintenance. All that a roll must remember is in its machines' statuses."""

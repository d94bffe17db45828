"""The gateway: it proves who asks, keeps each to its rights, and shows each only its own."""

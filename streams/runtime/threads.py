"""How a process that answers people shares its interpreter with its background work."""

import sys

_TURN_SECONDS = 0.0002


def take_short_turns() -> None:
    """After each call into NumPy or a socket, a thread waits out a busy one's turn."""
    sys.setswitchinterval(_TURN_SECONDS)

"""How a process that holds a zone treats its memory."""

import ctypes
import gc


def return_free_memory() -> None:
    """glibc keeps the holes that a growing zone leaves in its heap. Only it has this call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def spare_the_collector() -> None:
    """A zone is millions of objects that form no cycles; walking them all would stall it."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)

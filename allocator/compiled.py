"""The two ways in which code is handed to Numba."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting, which would dominate their time, is off.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def _digest_of_formulas() -> str:
    here = Path(__file__).parent
    paths = sorted([here / "model/columns.py", *here.glob("rules/*.py"), *here.glob("engine/*.py")])
    sources = [source for path in paths if b"@formula" in (source := path.read_bytes())]
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


_DIGEST = _digest_of_formulas()


def formula(function: F) -> F:
    """Stays a Python function, and is compiled into each kernel that calls it.

    A rule's formula indexes its columns by `m`, which is one machine in a kernel and many in NumPy.
    """
    registered: F = register_jitable(forceinline=True, **_OPTIONS)(function)
    return registered


def kernel(function: F) -> F:
    """Compiled on first use, and cached on disk."""
    # Numba's cache watches only the kernel's own file, not those of the formulas that it calls.
    function.__qualname__ += f"_{_DIGEST}"
    compiled: F = numba.njit(cache=True, **_OPTIONS)(function)
    return compiled

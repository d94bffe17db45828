"""How code is handed to Numba, and how its machine code is cached. Importing this loads Numba."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, overload

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger(__name__)


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(
    *, inline: bool = False, allocates: bool = False, checked: bool = False
) -> Callable[[F], F]: ...
def kernel(
    function: Any = None, /, *, inline: bool = False, allocates: bool = False, checked: bool = False
) -> Any:
    """Compiled on first use, and cached on disk where a folder can be written.

    - `inline`: it stays a Python function, and is compiled into each kernel that calls it.
    - `allocates`: it makes arrays. Others skip counting references, which would dominate them.
    - `checked`: every index is checked, as it must be where the input is anyone's.
    """
    if function is None:
        return partial(kernel, inline=inline, allocates=allocates, checked=checked)
    options: dict[str, Any] = {
        "_nrt": allocates,
        "error_model": "numpy",
        "boundscheck": checked or None,
    }
    options["no_cfunc_wrapper"] = True  # which only takes time to compile
    options["forceinline"] = inline  # if unset, it is taken from whichever caller comes first
    function.options = options
    if inline:
        return register_jitable(**options)(function)
    compiled: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # Numba's word for "no folder can be written"
        compiled._cache = _Cache(function)  # type: ignore[no-untyped-call]
    return compiled


formula = kernel(inline=True)
"""A rule's formula indexes its columns by `m`: one machine in a kernel, and many in NumPy."""


def routine(function: F) -> F:
    """Like a formula it can be called only from kernels, but each has just one copy of it."""
    function.options = options = {"_nrt": False, "error_model": "numpy", "forceinline": False}  # type: ignore[attr-defined]
    return register_jitable(**options)(function)


wide: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""In a kernel, a 64-bit integer. A constant or a narrower one would compile the callee again."""


def direct(compiled: F) -> F:
    """Calls a kernel without first working out the types of its arguments.

    That takes microseconds for a named tuple. Every call must have the types of the first.
    """
    entry: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        if entry is None:
            entry = compiled.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[attr-defined]
        return entry(*arguments)

    return call  # type: ignore[return-value]


class _Cache(FunctionCache):
    """Numba's own watches only the kernel's file, and raises for a cache that is damaged."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        parts = (vars(numba.config)["BOUNDSCHECK"], *_dependencies(self._py_func, set()))
        return signature, codegen.magic_tuple(), hashlib.sha256(repr(parts).encode()).hexdigest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)  # type: ignore[no-untyped-call]
        except Exception as error:
            log.warning("compiling %s again: its cache is damaged (%r)", self._name, error)
            with suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # such as a full disk; it only costs the next start its time
            super().save_overload(signature, compiled)  # type: ignore[no-untyped-call]


def _dependencies(value: Any, seen: set[Any]) -> Iterator[Any]:
    """The code and constants that Numba would compile in for this value, through every call."""
    value = getattr(value, "py_func", value)
    if isinstance(value, FunctionType):
        if hasattr(value, "options") and value not in seen:
            seen.add(value)
            yield value.options, value.__defaults__
            yield from _of_code(value.__code__, value.__globals__, seen)
    elif isinstance(value, type):
        yield getattr(value, "_fields", value.__name__)
    elif isinstance(value, int | float | str | bytes | tuple):
        yield value
    elif hasattr(value, "tobytes"):
        yield value.tobytes()


def _of_code(code: CodeType, scope: dict[str, Any], seen: set[Any]) -> Iterator[Any]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        yield from _of_code(constant, scope, seen) if type(constant) is CodeType else [constant]
    for name in code.co_names:
        found = scope.get(name)
        is_module = isinstance(found, ModuleType)
        for value in map(vars(found).get, code.co_names) if is_module else [found]:
            yield from _dependencies(value, seen)

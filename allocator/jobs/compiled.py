"""Typed decorators for the two kinds of compiled function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    return cast(Function, njit(cache=True)(function))


def compiled_leaf(function: Function) -> Function:
    """For code that allocates nothing. It then skips counting references to its arrays, which
    costs more than the arithmetic of a small function."""
    return cast(Function, njit(cache=True, _nrt=False)(function))  # type: ignore[call-overload]

"""Lets kernels pass a named tuple by reference.

Numba copies each array's description at every call. Where many functions share large tuples,
that takes most of the time to compile them, and much of the time to run them.
"""

from typing import Any, Protocol, TypeVar

from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

T = TypeVar("T")


class _Reference(types.Type):
    def __init__(self, of: Any) -> None:
        self.of = of
        super().__init__(f"Reference({of.instance_class.__name__})")

    @property
    def key(self) -> Any:
        return self.of


@register_model(_Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        pointer = manager.lookup(reference.of).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)  # type: ignore[no-untyped-call]


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        return reference.of[reference.of.fields.index(name)]


@lower_getattr_generic(_Reference)  # type: ignore[untyped-decorator]
def _load(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, reference.of.fields.index(name)))


@intrinsic
def _reference_to(typing: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(value)(value), lower


class _Identity(Protocol):
    def __call__(self, value: T) -> T: ...


by_reference: _Identity = _reference_to  # type: ignore[assignment]
"""In a kernel that allocates nothing. It lasts until that returns, and can go to any `routine`."""

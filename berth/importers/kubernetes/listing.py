"""Reads what kubectl or the API server prints."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from berth.files import InputError
from berth.files.encoding import read_utf8
from berth.files.errors import shown
from berth.importers.kubernetes.objects import Node, Pod

COMMAND = "kubectl get nodes,pods -A -o json"


class _Metadata(msgspec.Struct):
    name: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Object(msgspec.Struct):
    kind: str = ""
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    items: list[msgspec.Raw] | None = None


@dataclass
class Cluster:
    nodes: dict[str, Node] = field(default_factory=dict)
    pods: dict[str, Pod] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    _files: dict[tuple[type, str], Path] = field(default_factory=dict)

    def add(self, item: Node | Pod, path: Path) -> None:
        if (key := (type(item), item.id)) in self._files:
            raise ValueError(f"it is also in {self._files[key]}: give one listing of one cluster")
        self._files[key] = path
        if isinstance(item, Node):
            self.nodes[item.id] = item
        else:
            self.pods[item.id] = item

    @contextmanager
    def blame(self, item: Node | Pod) -> Iterator[None]:
        """Turns a ValueError into an InputError about the item."""
        try:
            yield
        except ValueError as error:
            cause = f"{type(item).__name__} {shown(item.id)}: {error}"
            raise InputError(self._files[type(item), item.id], None, cause) from None


def read_cluster(paths: Sequence[Path]) -> Cluster:
    cluster = Cluster()
    for path in paths:
        for kind, name, raw in _items(path):
            try:
                if kind == "Node":
                    cluster.add(msgspec.json.decode(raw, type=Node), path)
                elif kind == "Pod":
                    cluster.add(msgspec.json.decode(raw, type=Pod), path)
                elif not re.fullmatch("[A-Z][A-Za-z0-9]*", kind) or kind.title() in ("Node", "Pod"):
                    raise ValueError("its kind is misspelt: write Node or Pod")
                else:
                    cluster.others.append(f"{kind}/{name}")
            except ValueError as error:
                raise InputError(path, None, f"{kind} {shown(name)}: {error}") from None
    if not cluster.nodes:
        raise InputError(paths[0], None, f"there are no nodes: give what `{COMMAND}` prints")
    return cluster


def _items(path: Path) -> list[tuple[str, str, msgspec.Raw]]:
    """Each one's kind and name, and its JSON."""
    text = read_utf8(path)
    try:
        whole = msgspec.json.decode(text, type=_Object)
        raws = [msgspec.Raw(text)] if whole.items is None else whole.items
        heads = [msgspec.json.decode(raw, type=_Object) for raw in raws]
    except (msgspec.DecodeError, RecursionError) as error:
        cause = f"not a listing in JSON ({error})" if text.strip() else "the file is empty"
        raise InputError(path, None, f"{cause}: give what `{COMMAND}` prints") from None
    if whole.metadata.next_page:
        raise InputError(path, None, f"it is one page of a list: give all that `{COMMAND}` prints")
    # The API server names the kind only once, as in PodList.
    kinds = [head.kind or whole.kind.removesuffix("List") for head in heads]
    if not all(kinds):
        raise InputError(path, None, f"an object has no kind: give what `{COMMAND}` prints")
    return list(zip(kinds, (head.metadata.name for head in heads), raws, strict=True))

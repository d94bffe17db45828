"""What a Nova flavor's extra specs say of NUMA nodes, dedicated cores and huge pages."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from berth.files.errors import shown
from schemas.hardware import MAX_NODES

# Any other page size is a huge one. `any` lets the host choose, so it promises none.
_SMALL_PAGES = re.compile(r"small|any|4(ki?b?)?")


class Hardware(NamedTuple):
    numa_nodes: int = 0
    dedicated_cores: bool = False
    huge_pages: bool = False
    """All its memory is in them."""


def hardware_in(properties: object) -> Hardware:
    """Older clients print the specs as text: `key='value', key='value'`."""
    if not isinstance(properties, Mapping):
        properties = dict(re.findall(r"([^\s,=]+)='([^']*)'", str(properties or "")))
    specs = {str(key): str(value).strip().lower() for key, value in properties.items()}
    dedicated = specs.get("hw:cpu_policy") in ("dedicated", "mixed") or (
        specs.get("resources:PCPU", "0") != "0"
    )
    page_size = specs.get("hw:mem_page_size", "")
    # Nova binds a guest to one node if it has pinned cores or a page size, and names no number.
    nodes = specs.get("hw:numa_nodes") or str(int(dedicated or bool(page_size)))
    if not (re.fullmatch("[0-9]{1,9}", nodes) and int(nodes) <= MAX_NODES):
        raise ValueError(f"hw:numa_nodes must be a number up to {MAX_NODES}, not {shown(nodes)}")
    return Hardware(int(nodes), dedicated, not _SMALL_PAGES.fullmatch(page_size or "small"))

"""Usage, packing, rejections and conflicts for each minute of the zone's clock."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from schemas.inputs import InventoryChange
from schemas.ledger import Cleared, Remnant, Seated
from streams.audit.commits import Entry
from streams.audit.hosts import Cluster
from streams.audit.zone import Zone
from streams.observer.columns import Columns
from streams.observer.rows import WHOLE_ZONE, encode, key_for

WINDOW_SECONDS = 60
KEPT_SECONDS = 24 * 3600
_END_OF_TIME = _LARGEST = 2**62


class Usage(msgspec.Struct):
    """Amounts are in the records' units: bytes, or thousandths."""

    machines: int = 0
    vms: int = 0
    used: dict[str, int] = {}
    usable: dict[str, int] = {}


class Window(msgspec.Struct):
    """A cluster's window has only usage and changes: a verdict belongs to no cluster."""

    start: int
    usage: Usage = msgspec.field(default_factory=Usage)
    """At the window's end."""
    changes: dict[str, int] = {}
    """VM changes, by cause."""
    outcomes: dict[str, int] = {}
    """Final answers to tenants' requests."""
    rejections: dict[str, int] = {}
    """Those that are rejections, by code."""
    creates: int = 0
    conflicts: int = 0
    density: float | None = None
    """At the window's end: allocated cores over the cores of machines in use."""
    stranded: dict[str, int] = {}
    """At the window's end: free, but out of reach because another resource ran out first."""
    consolidation_moves: int = 0


def usage_of(clusters: Iterable[Cluster]) -> Usage:
    usage, used, usable = Usage(), Counter[str](), Counter[str]()
    for cluster in clusters:
        usage.machines += cluster.machines
        usage.vms += cluster.vms
        used.update(cluster.used)
        usable.update(cluster.usable)
    usage.used, usage.usable = dict(+used), dict(+usable)
    return usage


def _add(counts: dict[str, int], name: str, more: int = 1) -> None:
    counts[name] = counts.get(name, 0) + more


class Windows:
    """A minute in which nothing happened has no window."""

    def __init__(self, zone: Zone, rows: Iterable[tuple[bytes, bytes]] = ()) -> None:
        self.zone = zone
        self._columns = Columns(zone)
        self._by_start: dict[int, dict[str, Window]] = {}
        """Oldest first."""
        saved = [(msgspec.json.decode(key), value) for key, value in rows]
        for (cluster, start), value in sorted(saved, key=lambda row: row[0][1]):
            window = msgspec.msgpack.decode(value, type=Window)
            self._by_start.setdefault(start, {})[cluster] = window
        self._start = max(self._by_start, default=-WINDOW_SECONDS)
        self._changed: set[tuple[str, int]] = set()

    def note(self, entry: Entry) -> None:
        """Call it before the zone has the entry."""
        is_in_window = self._start <= entry.time < self._start + WINDOW_SECONDS
        if not is_in_window and 0 <= entry.time < _END_OF_TIME:
            self._open(int(entry.time // WINDOW_SECONDS) * WINDOW_SECONDS)
        verdict, whole = entry.verdict, self._window(WHOLE_ZONE)
        whole.conflicts += verdict.contested
        whole.consolidation_moves += verdict.moves
        if verdict.tenant and verdict.outcome != "waiting":
            _add(whole.outcomes, verdict.outcome)
            whole.creates += verdict.op == "create"
            if verdict.outcome == "rejected":
                _add(whole.rejections, verdict.code)
        hosts, touch = self.zone.hosts, self._columns.touch
        if type(given := verdict.input) is InventoryChange:
            touch([given.subject])
        for _, note in entry.notes:
            if isinstance(note, Remnant | Cleared):
                touch([note.copy.machine_id if isinstance(note, Remnant) else note.machine_id])
            elif isinstance(note, Seated) and (vm := self.zone.vms.get((note.tenant, note.vm_id))):
                touch([vm.machine_id])
        for _, change in entry.changes:
            touch((change.machine_id, change.previous_machine_id))
            _add(whole.changes, change.cause)
            ends = hosts.get(change.machine_id), hosts.get(change.previous_machine_id)
            for cluster in {host.cluster.name for host in ends if host}:
                _add(self._window(cluster).changes, change.cause)

    def columns(self) -> Columns:
        """The zone's machines as they are now."""
        if self._columns.zone is not self.zone:
            self._columns = Columns(self.zone)
        self._columns.refresh()
        return self._columns

    def series(self, cluster: str, seconds: int, since: float) -> list[Window]:
        """The minutes that end after `since`, joined into windows of that many seconds."""
        self._measure()
        joined: dict[int, Window] = {}
        for start, windows in self._by_start.items():
            if start + WINDOW_SECONDS > since and (minute := windows.get(cluster)):
                window = joined.setdefault(start - start % seconds, Window(start - start % seconds))
                window.usage, window.density = minute.usage, minute.density
                window.stranded = minute.stranded
                window.creates += minute.creates
                window.conflicts += minute.conflicts
                window.consolidation_moves += minute.consolidation_moves
                for field in ("changes", "outcomes", "rejections"):
                    for name, count in getattr(minute, field).items():
                        _add(getattr(window, field), name, count)
        return list(joined.values())

    def clear(self) -> None:
        self._changed |= {
            (name, start) for start, names in self._by_start.items() for name in names
        }
        self._by_start, self._start = {}, -WINDOW_SECONDS

    def take_changed(self) -> dict[bytes, bytes | None]:
        self._measure()
        rows: dict[bytes, bytes | None] = {}
        for cluster, start in self._changed:
            window = self._by_start.get(start, {}).get(cluster)
            rows[key_for((cluster, start))] = encode(window) if window else None
        self._changed = set()
        return rows

    def _window(self, cluster: str) -> Window:
        windows = self._by_start.setdefault(self._start, {})
        if cluster not in windows:
            windows[cluster] = Window(self._start)
        return windows[cluster]

    def _open(self, start: int) -> None:
        """If the clock has gone back, the windows that now lie in the future are dropped."""
        self._measure()
        for later in [later for later in self._by_start if later > start]:
            self._changed.update((cluster, later) for cluster in self._by_start.pop(later))
        self._start = start
        self._by_start.setdefault(start, {})
        while (oldest := next(iter(self._by_start))) <= start - KEPT_SECONDS:
            self._changed.update((cluster, oldest) for cluster in self._by_start.pop(oldest))

    def _measure(self) -> None:
        clusters = self.zone.clusters
        for name, window in self._by_start.get(self._start, {}).items():
            if name == WHOLE_ZONE:
                columns = self.columns()
                window.usage, window.density = usage_of(clusters.values()), columns.density()
                totals = (
                    columns.stranded().sum(axis=1).round().clip(max=_LARGEST).astype(int).tolist()
                )
                window.stranded = dict(zip(columns.resources, totals, strict=True))
            else:
                window.usage = usage_of([clusters[name]] if name in clusters else [])
            self._changed.add((name, self._start))

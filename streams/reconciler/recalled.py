"""The answers that request ids already have."""

from schemas.outputs import Decision
from state.store import ZoneStore


class Recalled(dict[str, Decision | None]):
    """Earlier answers. Those that a batch is known to ask for are fetched at once."""

    def __init__(self, store: ZoneStore) -> None:
        self._store = store

    def fetch(self, keys: list[str], unsaved: dict[str, Decision]) -> None:
        self.clear()
        if keys:
            self.update(dict.fromkeys(keys))
            self.update(self._store.answers(keys))
        self.update(unsaved)

    def __missing__(self, key: str) -> Decision | None:
        return self._store.answers([key]).get(key)

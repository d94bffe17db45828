"""The answers that request ids already have."""

from schemas.codec import codec
from schemas.outputs import Decision
from state.store import ZoneStore


class Recalled(dict[str, Decision | None]):
    """Earlier answers. Those that a batch is known to ask for are fetched at once."""

    def __init__(self, store: ZoneStore) -> None:
        self._store = store
        self._unsaved: dict[str, bytes] = {}

    def fetch(self, keys: list[str], unsaved: dict[str, bytes]) -> None:
        """`unsaved` are the encoded answers that the store has yet to get."""
        self.clear()
        self._unsaved = unsaved
        if keys:
            self.update(dict.fromkeys(keys))
            self.update(self._store.answers(keys))
            for key in unsaved.keys() & keys:
                del self[key]

    def __missing__(self, key: str) -> Decision | None:
        if key in self._unsaved:
            return codec(Decision).decode(self._unsaved[key])
        return self._store.answers([key]).get(key)

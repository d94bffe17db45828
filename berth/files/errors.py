"""The one error that readers raise, and help with wording it."""

import difflib
from collections.abc import Collection, Iterable
from os import PathLike

FilePath = str | PathLike[str]


class InputError(Exception):
    """A file cannot be used as it is. `line` counts from 1, and is None for the whole file."""

    def __init__(self, path: FilePath, line: int | None, cause: str) -> None:
        super().__init__(path, line, cause)
        self.path, self.line, self.cause = path, line, cause

    def __str__(self) -> str:
        where = f"{self.path}, line {self.line}" if self.line else f"{self.path}"
        return f"{where}: {self.cause}"


def shown(text: str) -> str:
    """Quotes a cell for a message, with control characters escaped and a long one cut."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def suggestion(name: str, known: Iterable[str]) -> str:
    """Ends a message about an unknown name."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f": did you mean {shown(close[0])}?" if close else ""


def check_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"there is no {kind} {shown(name)}{suggestion(name, known)}")

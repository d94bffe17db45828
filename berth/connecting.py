"""Where to connect: as given, else as the environment says, else to a broker on this machine."""

import os
from collections.abc import Mapping

from streams.connection import DEFAULT_BOOTSTRAP, DEFAULT_PREFIX, Connection


def connection_from(
    bootstrap: str | None = None,
    prefix: str | None = None,
    settings: Mapping[str, str] | None = None,
) -> Connection:
    return Connection(
        bootstrap or os.environ.get("BERTH_BOOTSTRAP") or DEFAULT_BOOTSTRAP,
        prefix or os.environ.get("BERTH_PREFIX") or DEFAULT_PREFIX,
        settings or {},
    )

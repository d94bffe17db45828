"""Where to connect: as given, else as the environment says, else to a broker on this machine."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from streams.kafka.connection import DEFAULT_BOOTSTRAP, DEFAULT_PREFIX, REGISTRY_URL, Connection

_SETTING_VARIABLES = "BERTH_KAFKA_"
_FILE_VARIABLE = "BERTH_KAFKA_CONFIG"
REGISTRY_VARIABLE = "BERTH_SCHEMA_REGISTRY"
_LINE = re.compile(r"([a-z][a-z0-9_]*(?:\.[a-z0-9_]+)+|debug|acks|retries|log_level)\s*=\s*(.*)")


def connection_from(
    bootstrap: str | None = None,
    prefix: str | None = None,
    settings: Mapping[str, str] | None = None,
    schema_registry: str | None = None,
) -> Connection:
    """Given `settings`, even none at all, it takes no others from a file or the environment."""
    found = dict(kafka_settings() if settings is None else settings)
    if schema_registry:
        found[REGISTRY_URL] = schema_registry
    in_settings = found.pop("bootstrap.servers", None)
    connection = Connection(
        bootstrap or os.environ.get("BERTH_BOOTSTRAP") or in_settings or DEFAULT_BOOTSTRAP,
        prefix or os.environ.get("BERTH_PREFIX") or DEFAULT_PREFIX,
        found,
    )
    connection.check_settings()
    return connection


def kafka_settings(file: Path | None = None) -> dict[str, str]:
    """Those of the file, and over them BERTH_KAFKA_SASL_PASSWORD for `sasl.password` and so on."""
    named = file or os.environ.get(_FILE_VARIABLE)
    settings = _read_properties(Path(named)) if named else {}
    for variable, value in os.environ.items():
        if variable.startswith(_SETTING_VARIABLES) and variable != _FILE_VARIABLE and value:
            name = variable.removeprefix(_SETTING_VARIABLES).lower()
            settings[name if name == "log_level" else name.replace("_", ".")] = value
    if url := os.environ.get(REGISTRY_VARIABLE):
        settings[REGISTRY_URL] = url
    return settings


def environment_for(connection: Connection) -> dict[str, str]:
    """A child's way to the same connection. Any user could read it on a command line."""
    replaced = (_SETTING_VARIABLES, REGISTRY_VARIABLE)
    inherited = {n: v for n, v in os.environ.items() if not n.startswith(replaced)}
    settings = {
        _SETTING_VARIABLES + name.upper().replace(".", "_"): str(value)
        for name, value in connection.settings.items()
    }
    where = {"BERTH_BOOTSTRAP": connection.bootstrap, "BERTH_PREFIX": connection.prefix}
    return inherited | settings | where


def _read_properties(file: Path) -> dict[str, str]:
    """No error quotes a line, since it may be a password."""
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise ValueError(f"cannot read the Kafka settings in {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text") from None
    settings = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if match := _LINE.fullmatch(line):
            settings[match[1]] = match[2]
        elif line and not line.startswith(("#", "!")):
            raise ValueError(f"{file}, line {number}: expected a Kafka setting as name=value")
    return settings

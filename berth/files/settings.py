"""A zone's settings as people write them."""

from pathlib import Path

import msgspec

from allocator.toml import parse_toml
from berth.files.encoding import read_utf8
from berth.files.errors import FilePath, InputError, shown
from berth.files.unpack import MIB
from berth.files.values import parse_flag, parse_seconds
from schemas.settings import TYPES, Setting, Settings, with_setting

# What a setting with no value is called.
_UNSET = {"confirm_release": "auto", "failover_wait_seconds": "never"}


def parse_setting(name: str, text: str) -> Setting:
    """Raises a ValueError that names the setting and the cause."""
    name, text = name.strip().replace("-", "_"), text.strip()
    kind = TYPES.get(name)
    if name in _UNSET and text.lower() in (_UNSET[name], "null"):
        text = "null"
    elif kind in (bool, bool | None):
        text = setting_text(name, parse_flag(name, text))
    elif kind in (float, float | None):
        text = setting_text(name, parse_seconds(name, text))
    with_setting(Settings(), name, text)
    return Setting(name, text)


def setting_text(name: str, value: object) -> str:
    return _UNSET[name] if value is None else msgspec.json.encode(value).decode().removesuffix(".0")


def read_settings(path: FilePath) -> dict[str, Setting]:
    """Those that a TOML file names."""
    settings: dict[str, Setting] = {}
    try:
        for name, value in parse_toml(read_utf8(path, MIB).decode()).items():
            if isinstance(value, dict | list):
                raise ValueError(f"{shown(name)} is a table or a list: write lines of name = value")
            setting = parse_setting(name, str(value))
            if settings.setdefault(setting.name, setting) is not setting:
                raise ValueError(f"{setting.name} is given twice")
    except ValueError as error:
        raise InputError(path, None, str(error)) from None
    return settings


def write_settings(path: FilePath, settings: Settings) -> None:
    lines = (
        f'{name} = "{_UNSET[name]}"' if value is None else f"{name} = {setting_text(name, value)}"
        for name, value in msgspec.structs.asdict(settings).items()
    )
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

"""A zone's settings as people write them."""

import msgspec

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

"""Policies as users name them: a preset or a file."""

import re

from allocator.policy import PRESETS, PolicyError, check_policy, preset_text
from berth.files.encoding import read_utf8
from berth.files.errors import FilePath, InputError
from berth.files.unpack import MIB


def policy_text(name_or_file: str | None, seed: int | None = None) -> str:
    """The checked text, with the seed if one is given. Empty stands for the default."""
    if not name_or_file:
        text = "" if seed is None else preset_text()
    elif name_or_file in PRESETS:
        text = preset_text(name_or_file)
    else:
        try:
            text = read_policy(name_or_file)
        except InputError as error:
            cause = error.cause.removeprefix("cannot be read: ")
            raise PolicyError(
                f"{name_or_file}: neither a preset ({', '.join(PRESETS)}) "
                f"nor a readable file: {cause}"
            ) from None
    try:
        check_policy(text)
    except PolicyError as error:
        raise PolicyError(f"{name_or_file}: {error}") from None
    if seed is not None:
        return f"seed = {seed}\n" + re.sub(r"(?m)^\s*seed\s*=.*$", "", text)
    return text


def read_policy(path: FilePath) -> str:
    """It is not checked. An empty file is a policy with no preferences, and not the default."""
    return re.sub(r"\r\n?", "\n", read_utf8(path, MIB).decode()) or "\n"

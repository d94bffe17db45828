"""A JSON file, in any encoding that the other readers take."""

import json

from berth.files.encoding import read_utf8
from berth.files.errors import FilePath, InputError
from berth.files.unpack import MAX_DOCUMENT_BYTES


def read_json(path: FilePath, expected: str) -> object:
    """`expected` says what the file should be, for the message if it is not JSON."""
    text = read_utf8(path, MAX_DOCUMENT_BYTES)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"not JSON ({error.msg})" if text.strip() else "the file is empty"
        raise InputError(path, error.lineno, f"{cause}: it must be {expected}") from None
    except (RecursionError, ValueError):
        raise InputError(path, None, f"not usable as JSON: it must be {expected}") from None

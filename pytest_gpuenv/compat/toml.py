"""TOML that a user wrote."""

import re
from typing import Any, Dict

from ..findings.toml import parse_toml

_LARGEST = 1024**2
# The parser's time and memory grow with the square of the number of a key's parts.
_ENDLESS_KEY = re.compile(r"(?:^|[{,])[^.,={#\n]*(?:\.[^.,={#\n]+){100}", re.MULTILINE)


def parse_users_toml(text: str) -> Dict[str, Any]:
    """Raises ValueError for whatever cannot be read."""
    if len(text) > _LARGEST:
        raise ValueError("it is larger than the limit of 1 MiB")
    if _ENDLESS_KEY.search(text):
        raise ValueError("a key has over 100 parts")
    try:
        return parse_toml(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None

"""The catalogue of causes, which is kept as data in `causes.toml`."""

import functools
import sys
from pathlib import Path
from typing import Any, Dict, NamedTuple


class Cause(NamedTuple):
    group: str
    meaning: str
    fix: str


def parse_toml(text: str) -> Dict[str, Any]:
    """Raises ValueError for text that is not TOML."""
    if sys.version_info >= (3, 11):
        import tomllib  # novermin
    else:
        import tomli as tomllib
    return tomllib.loads(text)


@functools.lru_cache(maxsize=None)
def catalogue() -> Dict[str, Cause]:
    text = Path(__file__).with_name("causes.toml").read_text(encoding="utf-8")
    return {name: Cause(**entry) for name, entry in parse_toml(text).items()}

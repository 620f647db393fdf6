"""The catalogue of causes, which is kept as data in `causes.toml`."""

import functools
from pathlib import Path
from typing import Dict, NamedTuple

from .toml import parse_toml


class Cause(NamedTuple):
    group: str
    meaning: str
    fix: str


@functools.lru_cache(maxsize=None)
def catalogue() -> Dict[str, Cause]:
    text = Path(__file__).with_name("causes.toml").read_text(encoding="utf-8")
    return {name: Cause(**entry) for name, entry in parse_toml(text).items()}

"""One TOML reader for every Python."""

import sys
from typing import Any, Dict


def parse_toml(text: str) -> Dict[str, Any]:
    """Raises ValueError for text that is not TOML."""
    if sys.version_info >= (3, 11):
        import tomllib  # novermin
    else:
        import tomli as tomllib
    return tomllib.loads(text)

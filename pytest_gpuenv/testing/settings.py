"""The plugin's options and ini settings, checked and in one record."""

import math
import os
import re
from pathlib import Path
from typing import Any, List, NamedTuple, Optional, Tuple

import pytest

from ..agent.devices import DEVICES, choose_device
from ..findings.report import can_be_written
from ..findings.units import parse_size
from ..frameworks.project import frameworks_in, sources_in
from ..simulate.cards import Cards, parse_cards


class Settings(NamedTuple):
    smoke: bool
    device: str  # never "auto"
    cards: Cards
    frameworks: Optional[List[str]]  # None: those that the project uses
    stall: Optional[float]  # None: the usual limit
    timeout: float
    max_ram: Optional[int]
    report: Optional[Path]
    strict: bool
    overwrite: bool


_USUAL_TIMEOUT_SECONDS = 1800
_SETTINGS = pytest.StashKey[Settings]()


def settings_of(config: pytest.Config) -> Settings:
    if _SETTINGS not in config.stash:
        config.stash[_SETTINGS] = Settings(
            smoke=bool(_given(config, "smoke")[0]),
            device=_device(config, *_given(config, "device")),
            cards=_cards(*_given(config, "cards")),
            frameworks=_frameworks(*_given(config, "frameworks")),
            stall=_seconds(*_given(config, "stall")),
            timeout=_seconds(*_given(config, "timeout")) or _USUAL_TIMEOUT_SECONDS,
            max_ram=_size(*_given(config, "max_ram")),
            report=_report(config, *_given(config, "report")),
            strict=bool(_given(config, "strict")[0]),
            overwrite=bool(_given(config, "overwrite")[0]),
        )
    return config.stash[_SETTINGS]


def only_looks(config: pytest.Config) -> bool:
    """Whether pytest was asked to run no test's body."""
    return any(config.getoption(name, False) for name in ("collectonly", "setuponly", "setupplan"))


def _given(config: pytest.Config, name: str) -> Tuple[Any, str]:
    """A setting's value, or None, and what to call it in an error."""
    for options in config.option, config.known_args_namespace:
        value = getattr(options, f"gpu_{name}", None)
        if value is not None:
            return value, f"--gpu-{name}".replace("_", "-")
    source = f"the ini setting gpu_{name}"
    try:
        value = config.getini(f"gpu_{name}")
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"{source} cannot be read: {error}") from None
    return (None if value in ("", []) else value), source


def _device(config: pytest.Config, value: Optional[str], source: str) -> str:
    device = "real" if value is None else value.strip().lower()
    if device not in DEVICES:
        raise pytest.UsageError(f"{source} must be one of {', '.join(DEVICES)}; not {value!r}")
    return choose_device(device, lambda: frameworks_in(sources_in(config.rootpath), []))


def _cards(value: Optional[str], source: str) -> Cards:
    try:
        return Cards() if value is None else parse_cards(value)
    except ValueError as error:
        raise pytest.UsageError(f"{source} {error}") from None


def _frameworks(value: Any, source: str) -> Optional[List[str]]:
    if value is None:
        return None
    names = re.findall(r"[^\s,]+", (value if isinstance(value, str) else " ".join(value)).lower())
    if not names or ("none" in names and len(names) > 1):
        raise pytest.UsageError(f"{source} takes a list of frameworks, or none; not {value!r}")
    return [] if names == ["none"] else list(dict.fromkeys(names))


def _seconds(value: Any, source: str) -> Optional[float]:
    if value is None:
        return None
    try:
        seconds = float(value)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise pytest.UsageError(f"{source} must be a number of seconds above 0, not {value!r}")
    return seconds


def _size(value: Optional[str], source: str) -> Optional[int]:
    if value is not None and not parse_size(value):
        raise pytest.UsageError(f"{source} must be a size such as 16GB, not {value!r}")
    return parse_size(value)


def _report(config: pytest.Config, value: Optional[str], source: str) -> Optional[Path]:
    if value is None:
        return None
    base = config.invocation_params.dir if source.startswith("--") else config.rootpath
    path = base / os.path.expanduser(value)
    if not can_be_written(path):
        raise pytest.UsageError(f"{source} must name a file that can be written, not {value!r}")
    return path

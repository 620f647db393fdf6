"""A product of axes in `cells.toml`, spelled out as single cells."""

import itertools
import math
from typing import Any

from ..compat.versions import minor
from ..table.rows import stack_name
from .files import MatrixError
from .pins import split_pin

_AXES = ("python", "framework", "cuda", "cudnn")
_MOST_CELLS = 1000

Entry = dict[str, Any]


def expand(product: Entry, where: str) -> list[tuple[str, Entry]]:
    """Each cell's id, and its keys as a single cell would have them."""
    axes = {name: as_list(product[name]) for name in _AXES if name in product}
    if math.prod(map(len, axes.values())) > _MOST_CELLS:
        raise MatrixError(f"{where}: it has more than the limit of {_MOST_CELLS} cells.")
    entries = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    excluded = [
        entry
        for index, choice in enumerate(product.get("exclude", []))
        for entry in _chosen(entries, choice, f"{where}.exclude.{index}")
    ]
    entries = [entry for entry in entries if entry not in excluded]
    for index, expectation in enumerate(product.get("expect", [])):
        choice = {key: value for key, value in expectation.items() if key != "cause"}
        for entry in _chosen(entries, choice, f"{where}.expect.{index}"):
            entry.setdefault("expect", expectation["cause"])
    shared = {key: product[key] for key in ("pip", "default") if key in product}
    return [(_id(entry, axes), entry | shared) for entry in entries]


def as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(dict.fromkeys(value))


def _chosen(entries: list[Entry], choice: Entry, where: str) -> list[Entry]:
    chosen = [entry for entry in entries if choice.items() <= entry.items()]
    if not chosen:
        raise MatrixError(f"{where}: it matches no cell; write each key and value as its axis has.")
    return chosen


def _id(entry: Entry, axes: dict[str, list[str]]) -> str:
    framework, _, version = split_pin(entry["framework"])
    version = _short(version, [split_pin(pin)[2] for pin in axes["framework"]])
    cuda, cudnn = (_short(entry.get(name), axes.get(name, [])) for name in ("cuda", "cudnn"))
    python = f"-py{entry['python']}" if len(axes["python"]) > 1 else ""
    return stack_name(framework, version, cuda, cudnn) + python


def _short(version: str | None, axis: list[str]) -> str:
    """Without its patch number, unless the axis needs that to tell two values apart."""
    alike = {other for other in axis if minor(other) == minor(version)}
    return str(version) if len(alike) > 1 else minor(version)

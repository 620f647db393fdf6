"""`cells.toml`: the combinations to build, and those that users have reported."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from ..findings.causes import catalogue, parse_toml
from .files import MatrixError, read_text, validate


@dataclass(frozen=True)
class Cell:
    id: str
    python: str
    framework: str  # a pinned requirement, such as "tensorflow-gpu==1.15.5"
    cuda: str | None = None  # None: whatever the framework's own requirements bring
    cudnn: str | None = None
    pip: list[str] = field(default_factory=list)
    expect: str | None = None
    default: bool = False

    @property
    def inputs(self) -> dict[str, Any]:
        """All that the lock follows from."""
        names = "python", "framework", "cuda", "cudnn", "pip"
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Reported:
    framework: str
    cuda: str
    cudnn: str
    verdict: str
    source: str
    gpu: str | None = None
    cause: str | None = None


@dataclass(frozen=True)
class Matrix:
    folder: Path
    cells: list[Cell]
    reported: list[Reported]

    def select(self, ids: list[str]) -> list[Cell]:
        """With no ids: the default cells, or every cell if none is a default."""
        known = {cell.id: cell for cell in self.cells}
        for name in ids:
            if name not in known:
                raise MatrixError(f"There is no cell {name!r}. The cells are: {', '.join(known)}")
        chosen = [known[name] for name in dict.fromkeys(ids)]
        return chosen or [cell for cell in self.cells if cell.default] or self.cells


def read_matrix(folder: Path) -> Matrix:
    path = folder / "cells.toml"
    try:
        data = parse_toml(read_text(path))
    except (ValueError, RecursionError) as error:
        raise MatrixError(f"{path} is not valid TOML: {error}") from None
    validate(data, "cells", path)
    cells = [Cell(id=name, **entry) for name, entry in data.get("cells", {}).items()]
    reported = [Reported(**entry) for entry in data.get("reported", [])]
    for cell in cells:
        _check(f"{path}: cells.{cell.id}", cell.framework, cell.pip, cell.expect)
    for index, entry in enumerate(reported):
        _check(f"{path}: reported.{index}", entry.framework, [], entry.cause)
    return Matrix(folder, cells, reported)


def split_pin(pin: str) -> tuple[str, str, str]:
    """The framework, the package and the version: "tensorflow", "tensorflow-gpu", "1.6.0"."""
    package, _, version = map(str.strip, pin.partition("=="))
    return re.sub(r"[-_](gpu|cpu)$", "", Requirement(pin).name.lower()), package, version


def _check(where: str, framework: str, pip: list[str], cause: str | None) -> None:
    for text in [framework, *pip]:
        try:
            url = Requirement(text).url
        except InvalidRequirement:
            raise MatrixError(f"{where}: {text!r} is not a pip requirement.") from None
        if url:
            raise MatrixError(f"{where}: {text!r} is an address; a lock holds only versions.")
    if not re.fullmatch(r"[^=<>~!;]+==\s*[0-9][\w.+]*\s*", framework):
        raise MatrixError(f"{where}.framework: pin one version, as in 'tensorflow==2.10.1'.")
    if cause is not None and cause not in catalogue():
        raise MatrixError(f"{where}: {cause!r} is not a cause; see docs/causes.md.")

"""A cell's exact packages. A lock holds hashes and no addresses, so any mirror can serve it."""

import hashlib
import importlib.metadata
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..findings.report import write_json
from . import conda, wheels
from .cells import Cell
from .files import MatrixError, read_json


@dataclass(frozen=True)
class Lock:
    conda: list[dict[str, Any]]
    pip: list[dict[str, Any]]

    @property
    def digest(self) -> str:
        content = json.dumps([self.conda, self.pip], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    @property
    def download_size(self) -> int:
        return sum(package["size"] for package in self.conda + self.pip)


def read_lock(folder: Path, cell: Cell) -> Lock:
    path, remedy = _path(folder, cell), f"run `nox -s lock -- {cell.id}`."
    if not path.exists():
        raise MatrixError(f"{path} does not exist; {remedy}")
    data = read_json(path, "lock")
    if data["inputs"] != cell.inputs:
        raise MatrixError(f"{path} was made before the cell changed; {remedy}")
    return Lock(data["conda"], data["pip"])


def write_lock(folder: Path, cell: Cell) -> None:
    versions = {"python": cell.python, "cudatoolkit": cell.cuda, "cudnn": cell.cudnn}
    specs = [f"{name} {version}.*" for name, version in versions.items() if version]
    requirements = [cell.framework, *cell.pip, *_plugin_requirements()]
    packages = {"conda": conda.solve(specs), "pip": wheels.solve(requirements, cell.python)}
    write_json(_path(folder, cell), {"format": 1, "inputs": cell.inputs, **packages})


def _path(folder: Path, cell: Cell) -> Path:
    return folder / "locks" / f"{cell.id}.json"


def _plugin_requirements() -> list[str]:
    requirements = importlib.metadata.requires("pytest-gpuenv") or []
    return [requirement for requirement in requirements if "extra ==" not in requirement]

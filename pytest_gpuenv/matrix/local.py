"""The local backend: a cell is a folder with its own Python, framework and CUDA libraries."""

import json
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock

from . import conda, wheels
from .cells import Cell
from .locks import Lock

_PACKAGE = Path(__file__).parent.parent
# Unpacked, with the download kept beside it, a cell is about this many times its download.
_SPACE_PER_DOWNLOAD = 3.5
_OTHER_ENVIRONMENTS = ("PYTHON", "PYTEST_", "VIRTUAL_ENV", "CONDA_", "LD_PRELOAD", "COV_CORE_")


class CellError(Exception):
    """The cell could not be built or started, which is no verdict on it."""


class LocalCell:
    def __init__(self, cell: Cell, lock: Lock, cache: Path) -> None:
        self._lock, self._cache = lock, cache
        self.prefix = cache / "cells" / cell.id
        self.log = cache / "logs" / f"{cell.id}.log"
        self._python = self.prefix / "bin" / "python"
        self._stamp = self.prefix / "gpuenv-lock"  # written last, so half a build is no build

    def in_use(self) -> filelock.FileLock:
        """Keeps two runs from building one cell at once."""
        self.prefix.parent.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(f"{self.prefix}.lock")

    def is_built(self) -> bool:
        intact = self._stamp.is_file() and self._python.is_file()
        return intact and self._stamp.read_text("ascii") == self._lock.digest

    def build(self, progress: Callable[[str], None]) -> None:
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise CellError("cells are locked for Linux on x86-64")
        shutil.rmtree(self.prefix, ignore_errors=True)
        needed = self._lock.download_size * _SPACE_PER_DOWNLOAD
        free = shutil.disk_usage(self._cache).free
        if free < needed:
            raise CellError(
                f"it needs {needed / 1e9:.1f} GB of disk, and {free / 1e9:.1f} GB is free"
            )
        try:
            progress(f"installing {_amount(self._lock.conda)} from conda-forge")
            conda.install(self._lock.conda, self.prefix, self._cache / "conda")
            progress(f"installing {_amount(self._lock.pip)} with uv")
            wheels.install(self._lock.pip, self._python, self._cache / "uv")
        except Exception as error:  # py-rattler's errors have no common base.
            shutil.rmtree(self.prefix, ignore_errors=True)
            raise CellError(str(error)) from error
        self._stamp.write_text(self._lock.digest, "ascii")

    def smoke(self, device: str) -> dict[str, Any]:
        """The report of `pytest --gpu-smoke` in an empty folder. Its output goes to `log`."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder, self.log.open("wb") as log:
            plugin, project = Path(folder, "plugin"), Path(folder, "project")
            unwanted = shutil.ignore_patterns("__pycache__", "matrix")
            shutil.copytree(_PACKAGE, plugin / _PACKAGE.name, ignore=unwanted)
            project.mkdir()
            (project / "pytest.ini").touch()  # ends pytest's search for settings
            options = ["--gpu-smoke", f"--gpu-device={device}", "--gpu-report=report.json", "-v"]
            done = subprocess.run(
                [self._python, "-m", "pytest", "-p", "pytest_gpuenv.plugin", *options],
                cwd=project,
                env=self.environment(plugin),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
            report = project / "report.json"
            if done.returncode not in (0, 1) or not report.exists():
                raise CellError(f"pytest ended with status {done.returncode}; see {self.log}")
            return json.loads(report.read_text("utf-8"))

    def environment(self, python_path: Path) -> dict[str, str]:
        """Of the host's libraries, only the driver's may stay in reach."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(_OTHER_ENVIRONMENTS)}
        folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        driver = [folder for folder in folders if folder and Path(folder, "libcuda.so.1").exists()]
        return {
            **kept,
            "PATH": f"{self.prefix / 'bin'}:{os.environ.get('PATH', os.defpath)}",
            "LD_LIBRARY_PATH": ":".join([str(self.prefix / "lib"), *driver]),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # NVML's order, by which the result names the card
            "PYTHONPATH": str(python_path),
            "PYTHONNOUSERSITE": "1",
        }


def _amount(packages: list[dict[str, Any]]) -> str:
    return f"{len(packages)} packages ({sum(p['size'] for p in packages) / 1e6:,.0f} MB)"

"""The folder that a cell's tests run in: the plugin, a copy of the project, and the report."""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePath

import filelock

from .job import Job

REPORT = "report.json"
_PACKAGE = Path(__file__).parent.parent
_STAYS_OUT = ("__pycache__", "matrix")


@contextlib.contextmanager
def workspace(job: Job) -> Iterator[Path]:
    """It also keeps two runs from using one cell at once."""
    cache = job.options.cache_here
    work = cache / "work" / job.cell.id
    work.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{work}.lock"):
        shutil.rmtree(work, ignore_errors=True)  # left by a run that was killed
        try:
            (work / "project").mkdir(parents=True)
            (work / "pytest.ini").touch()  # ends pytest's search for settings
            (work / "plugin").symlink_to(_plugin_copy(cache))
            if job.project:
                job.project.unpack(work / "project")
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)


def python_path(work: PurePath) -> str:
    folders = "plugin", "project/src", "site-packages"
    return ":".join(str(work / folder) for folder in folders)


@functools.cache
def code_digest() -> str:
    """Tells this copy of pytest-gpuenv from any other."""
    digest = hashlib.sha256()
    for parent, folders, files in os.walk(_PACKAGE):
        folders[:] = sorted(set(folders) - {"__pycache__", "published"})
        for name in sorted(files):
            digest.update(name.encode() + Path(parent, name).read_bytes())
    return digest.hexdigest()[:16]


def _plugin_copy(cache: Path) -> Path:
    """Apart from the host's other packages. It is kept, and its bytecode with it."""
    copy = cache / "plugin" / code_digest()
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=copy.parent) as folder:
            partial = Path(folder, "copy")
            unwanted = shutil.ignore_patterns(*_STAYS_OUT)
            shutil.copytree(_PACKAGE, partial / _PACKAGE.name, ignore=unwanted)
            with contextlib.suppress(OSError):  # Another run was quicker.
                partial.rename(copy)
    return copy

"""Load the CUDA libraries that a build names, as its own loader would.

Without a driver TensorFlow loads none of them, so a wrong stack trains happily on the CPU.
"""

import contextlib
import glob
import os
import re
import subprocess
import sys
from typing import List, NamedTuple, Optional, Sequence

from .builds import Build
from .probe import ProbeError, ask

_LOAD_SECONDS = 120


class Library(NamedTuple):
    name: str
    path: Optional[str] = None
    version: Optional[str] = None
    error: Optional[str] = None
    cuda: Optional[str] = None  # for cuDNN: the CUDA that it was built for


def load_libraries(build: Build) -> List[Library]:
    return _load(build.libraries, _search_path(build)) if build.libraries else []


def other_versions(build: Build, stem: str) -> List[str]:
    """Every `lib<stem>` within the build's reach, whatever its version; the nearest first."""
    folders = [*_search_path(build), os.path.join(sys.prefix, "lib")]
    patterns = [os.path.join(glob.escape(folder), f"lib{stem}.so.*") for folder in folders]
    found = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    found += re.findall(rf"=> (.*/lib{stem}\.so\..*)", _loader_cache())
    return list(dict.fromkeys(os.path.realpath(path) for path in found))


def _search_path(build: Build) -> List[str]:
    users = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    return [*users, *build.runpath] if build.runpath else [*build.rpath, *users]


def _load(names: Sequence[str], folders: List[str]) -> List[Library]:
    env = {**os.environ, "LD_LIBRARY_PATH": ":".join(folders)}
    try:
        answer = ask("pytest_gpuenv.stack.dlopen", names, _LOAD_SECONDS, env)
    except ProbeError as error:
        if len(names) == 1:
            return [Library(names[0], error=f"the process that loaded {names[0]} {error}")]
        # A truncated library kills whoever loads it. One at a time shows which it is.
        return [library for name in names for library in _load([name], folders)]
    return [Library(**facts) for facts in answer]


def _loader_cache() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return os.fsdecode(subprocess.check_output(["/sbin/ldconfig", "-p"], timeout=10))
    return ""

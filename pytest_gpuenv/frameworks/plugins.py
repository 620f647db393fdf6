"""Finds the pytest plugins that may offer adapters, without importing every plugin."""

import os
import re
import sys
from typing import List

_NEEDS_US = re.compile(r"pytest[-_.]gpuenv\b", re.IGNORECASE)


def adapter_plugins() -> List[str]:
    """Those in PYTEST_PLUGINS, and those of the installed packages that require this one."""
    if sys.version_info >= (3, 8):
        from importlib import metadata  # novermin
    else:
        import importlib_metadata as metadata  # pytest brings it
    named = re.findall(r"[\w.]+", os.environ.get("PYTEST_PLUGINS", ""))
    for package in metadata.distributions():
        modules = [entry.value for entry in package.entry_points if entry.group == "pytest11"]
        if modules and any(map(_NEEDS_US.match, package.requires or ())):
            named += modules
    return [name for name in named if not name.startswith("pytest_gpuenv.")]

"""Which findings of a run count against its cell, and why the others do not."""

import contextlib
import re
import sys
from pathlib import Path
from typing import Any

from ..findings.causes import catalogue
from .pins import loads_only_with_a_driver
from .results import Result

Json = dict[str, Any]
_NEEDS_A_GPU = ("device-unavailable", "checkpoint-device", "cpu-only-build", "no-gpu-kernel")
_SPEAKS_OF_A_GPU = re.compile(r"gpu|cuda|cudnn|nccl|nvidia", re.IGNORECASE)
# Our own names and folders, which say nothing of what the code needs.
_OURS = re.compile(r"(<cache>|<cell>|/gpuenv/)\S*|gpuenv|gpu_device|gpu_smoke")
_NO_PACKAGE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
_PART_OF_SOME_PYTHON = {*sys.stdlib_module_names, "distutils", "imp"}


def faults(result: Result, project: Path) -> list[Json]:
    """Likeliest first. On the CPU a fault of the stack is a mere note to pytest."""
    errors = [
        finding
        for finding in errors_of(result)
        if not (_is_only_the_import(finding, result) or excuse(finding, result, project))
    ]
    if result.device == "real":
        return [] if any(_group(finding) == "Machine" for finding in errors_of(result)) else errors
    read_from_files = [f for f in result.findings if is_of_stack(f) and f["severity"] != "error"]
    return read_from_files + errors


def excuse(finding: Json, result: Result, project: Path) -> str | None:
    """Why this error leaves open whether the cell works."""
    if _is_only_the_import(finding, result):
        return None
    missing = _NO_PACKAGE.match(finding["message"])
    if result.project and missing and missing[1] not in _PART_OF_SOME_PYTHON:
        return f"The project needs {missing[1]}; add its package to requirements.txt."
    if result.project and result.device == "cpu" and _needs_a_gpu(finding, project):
        if loads_only_with_a_driver(result.package, result.version):
            return "Without a GPU this build cannot be imported; try TensorFlow 1.14 or later."
        return "The project needs a GPU, and had none."
    return "This machine could not run it." if _is_the_machines_fault(finding, result) else None


def errors_of(result: Result) -> list[Json]:
    return [finding for finding in result.findings if finding["severity"] == "error"]


def is_of_stack(finding: Json) -> bool:
    return _group(finding) == "Stack"


def _group(finding: Json) -> str:
    """Empty for a cause that another package's adapter brings."""
    cause = catalogue().get(finding["cause"])
    return cause.group if cause else ""


def _is_only_the_import(finding: Json, result: Result) -> bool:
    """Before 1.14, TensorFlow's GPU build needs the driver to be imported. Its libraries decide."""
    return finding["cause"] == "no-driver" and result.device == "cpu" and not result.project


def _needs_a_gpu(finding: Json, project: Path) -> bool:
    if finding["cause"] in ("exception", "crashed"):
        text = f"{finding['message']} {_source_near(finding, project)}"
        return bool(_SPEAKS_OF_A_GPU.search(_OURS.sub("", text)))
    return finding["cause"] in ("no-gpu", "no-driver", "gpu-hidden", *_NEEDS_A_GPU)


def _source_near(finding: Json, project: Path) -> str:
    """The line that raised, and the one before, which may be its `if`."""
    with contextlib.suppress(OSError, TypeError, ValueError):
        path, line = project / finding["location"]["file"], finding["location"]["line"]
        lines = path.read_text("utf-8", "replace").splitlines()[max(0, line - 2) : line]
        guards = [text for text in lines[:-1] if text.lstrip().startswith("if ")]
        return " ".join(guards + lines[-1:])
    return ""


def _is_the_machines_fault(finding: Json, result: Result) -> bool:
    """Or may be: a shared or slow machine runs out of memory and time with any cell."""
    if finding["cause"] == "crashed":
        return "SIGKILL" in finding["message"]
    group = _group(finding)
    in_their_code = result.project and finding["location"]
    slow = finding["cause"] == "timeout" or (group == "Stalls" and not in_their_code)
    return slow or group == "Machine" or finding["cause"] == "out-of-memory"

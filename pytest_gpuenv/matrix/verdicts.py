"""From the report of a cell's tests to a verdict, and what it rests on."""

import contextlib
import datetime
import platform
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..compat.versions import agree, minor
from ..findings.causes import catalogue
from ..findings.finding import Finding, counted
from ..stack.machine import Machine
from .job import Job
from .pins import split_pin
from .results import Result

Json = dict[str, Any]
_BUILT_IN = ("gpuenv/", "gpuenv::")
_NEEDS_A_GPU = ("device-unavailable", "checkpoint-device", "cpu-only-build", "no-gpu-kernel")
_SPEAKS_OF_A_GPU = re.compile(r"gpu|cuda|cudnn|nccl|nvidia", re.IGNORECASE)


def blank_result(job: Job, machine: Machine, backend: str) -> Result:
    cell, today = job.cell, datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    stack = *split_pin(cell.framework), cell.python, cell.cuda, cell.cudnn
    result = Result(cell.id, job.lock.digest, today, _describe(machine.to_json()), *stack, "")
    return replace(result, backend=backend, project=job.project.digest if job.project else None)


def without_verdict(result: Result, summary: str, cause: str | None = None) -> Result:
    summary = " ".join(summary.split())
    findings = [Finding(cause, summary).to_json()] if cause else result.findings
    return replace(result, summary=summary, cause=cause, findings=findings)


def judge(blank: Result, report: Json, project: Path) -> Result:
    """The machine and the versions are those that were seen from inside the cell."""
    environment = report["environment"]
    libraries = [lib for entry in environment["frameworks"] for lib in entry["libraries"]]
    loaded = {lib["name"].partition(".")[0]: lib["version"] for lib in libraries}
    built_for = next((entry.get("cuda") for entry in environment["frameworks"]), None)
    result = replace(
        blank,
        machine=_describe(environment),
        cuda=blank.cuda or minor(loaded.get("libcublas") or built_for) or None,
        cudnn=blank.cudnn or loaded.get("libcudnn"),
        device=report["device"],
        findings=report["findings"],
        libraries=libraries,
        tests={test["id"]: test["outcome"] for test in report["tests"]},
    )
    unlike = _unlike_its_declaration(blank, loaded)
    doubt = _doubt(result) or (None if unlike else _doubt_of_tests(result, report, project))
    if doubt:
        return replace(result, summary=doubt)
    if unlike:
        return _failing(result, unlike.to_json(), "declaration")
    on_gpu = result.device == "real" and "gpuenv::usable_gpu" not in result.tests
    named = all(result.machine.values())
    result = replace(result, evidence=["loaded", "gpu"] if on_gpu and named else ["loaded"])
    return _decide(result, on_gpu, project)


def _unlike_its_declaration(declared: Result, loaded: dict[str, str | None]) -> Finding | None:
    for name, wanted, found in [
        ("CUDA", declared.cuda, loaded.get("libcudart")),
        ("cuDNN", declared.cudnn, loaded.get("libcudnn")),
    ]:
        if not agree(wanted, found, parts=2 if name == "CUDA" else 3):
            message = f"The cell declares {name} {wanted}, but {found} is what loads in it."
            return Finding(f"{name.lower()}-version-mismatch", message)
    return None


def _doubt(result: Result) -> str | None:
    """Why this run says nothing about the cell."""
    for library in result.libraries if result.backend == "local" else ():
        if library["path"] and not library["path"].startswith("<cell>/"):
            return f"{library['name']} came from the host, not from the cell."
    return None


def _doubt_of_tests(result: Result, report: Json, project: Path) -> str | None:
    if _faults(result, project):
        return None
    for finding in _errors(result):
        if _needs_a_gpu(finding, result, project):
            if result.project:
                return f"The project needs a GPU, and had none. {_in_words(finding)}"
        elif _is_the_machines_fault(finding, result):
            return f"This machine could not run it. {_in_words(finding)}"
    theirs = _outcomes_of_project(result)
    if result.project and "passed" not in theirs:
        skipped = "Each marked test was skipped or inconclusive; the log says why."
        return skipped if theirs else "The project has no marked test; `gpuenv init` writes one."
    if report["outcome"] == "inconclusive":
        return "The smoke suite was inconclusive."
    if result.device == "cpu" and not (result.libraries or result.project):
        return "The wheel names no CUDA library that could be tried."
    return None


def _faults(result: Result, project: Path) -> list[Json]:
    """Likeliest first. On the CPU a fault of the stack is a mere note to pytest."""
    errors = [
        finding
        for finding in _errors(result)
        if not (_needs_a_gpu(finding, result, project) or _is_the_machines_fault(finding, result))
    ]
    if result.device == "real":
        blamed = any(catalogue()[f["cause"]].group == "Machine" for f in _errors(result))
        return [] if blamed else errors
    read_from_files = [f for f in result.findings if _is_of_stack(f) and f["severity"] != "error"]
    return read_from_files + errors


def _needs_a_gpu(finding: Json, result: Result, project: Path) -> bool:
    """Before 1.14, TensorFlow's GPU build needs the driver even to be imported."""
    if result.device != "cpu":
        return False
    if finding["cause"] in ("no-gpu", "no-driver", "gpu-hidden", *_NEEDS_A_GPU):
        return bool(result.project) or finding["cause"] == "no-driver"
    text = f"{finding['message']} {_source_near(finding, project)}"
    is_own_check = finding["cause"] in ("exception", "crashed") and _SPEAKS_OF_A_GPU.search(text)
    return bool(result.project and is_own_check)


def _source_near(finding: Json, project: Path) -> str:
    """The line that raised, and the one before, which may be its `if`."""
    with contextlib.suppress(OSError, TypeError):
        path, line = project / finding["location"]["file"], finding["location"]["line"]
        lines = path.read_text("utf-8", "replace").splitlines()[max(0, line - 2) : line]
        guards = [text for text in lines[:-1] if text.lstrip().startswith("if ")]
        return " ".join(guards + lines[-1:]).replace("gpu_device", "")
    return ""


def _is_the_machines_fault(finding: Json, result: Result) -> bool:
    """Or may be: a shared or slow machine runs out of memory and time with any cell."""
    if finding["cause"] == "crashed":
        return "SIGKILL" in finding["message"]
    group = catalogue()[finding["cause"]].group
    in_their_code = result.project and finding["location"]
    slow = finding["cause"] == "timeout" or (group == "Stalls" and not in_their_code)
    return slow or group == "Machine" or finding["cause"] == "out-of-memory"


def _decide(result: Result, on_gpu: bool, project: Path) -> Result:
    fault = next(iter(_faults(result, project)), None)
    if fault is None:
        decided_by = "smoke suite" if on_gpu or result.project else "load"
        summary = _passing(result, "a GPU" if on_gpu else "the CPU")
        return replace(result, verdict="works", decided_by=decided_by, summary=summary)
    if on_gpu:
        return _failing(result, fault, "smoke suite")
    if _is_of_stack(fault) and any(library["error"] for library in result.libraries):
        return _failing(result, fault, "load")
    by_rule = fault["cause"] == "cudnn-version-mismatch"
    return _failing(result, fault, "version rule" if by_rule else "smoke suite")


def _passing(result: Result, where: str) -> str:
    loads = f"{len(result.libraries)} libraries load"
    if _errors(result):
        return f"{loads}. This build cannot be imported without a driver, so nothing was trained."
    if result.project:
        theirs = _outcomes_of_project(result)
        tests = f"{theirs.count('passed')} of {counted(len(theirs), 'marked test')}"
        return f"{tests} passed on {where}."
    return f"{loads}, and the smoke suite passes on {where}."


def _failing(result: Result, fault: Json, decided_by: str) -> Result:
    cause, summary = fault["cause"], _in_words(fault)
    return replace(result, verdict="fails", decided_by=decided_by, cause=cause, summary=summary)


def _in_words(finding: Json) -> str:
    at = "{file}:{line}: ".format(**finding["location"]) if finding["location"] else ""
    return f"{at}{finding['message'].rstrip('.')}."


def _errors(result: Result) -> list[Json]:
    return [finding for finding in result.findings if finding["severity"] == "error"]


def _is_of_stack(finding: Json) -> bool:
    return catalogue()[finding["cause"]].group == "Stack"


def _outcomes_of_project(result: Result) -> list[str]:
    return [outcome for name, outcome in result.tests.items() if not name.startswith(_BUILT_IN)]


def _describe(environment: Json) -> Json:
    """By kind, never by host name."""
    gpu: Json = next(iter(environment["gpus"]), {})
    kind = f"{gpu['name']} driver {environment['driver']}" if gpu else "no gpu"
    name = re.sub(r"[^a-z0-9._]+", "-", f"{platform.system()} {platform.machine()} {kind}".lower())
    driver = environment["driver"] if gpu else None
    return {
        "id": name,
        "gpu": gpu.get("name"),
        "capability": gpu.get("capability"),
        "driver": driver,
    }

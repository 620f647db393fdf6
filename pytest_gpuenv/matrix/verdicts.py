"""From the report of a cell's tests to a verdict, and what it rests on."""

import datetime
import platform
import re
from dataclasses import replace
from pathlib import Path

from ..compat.releases import FRAMEWORKS
from ..compat.versions import agree, minor
from ..findings.finding import Finding, counted
from ..stack.machine import Machine
from .blame import Json, errors_of, excuse, faults, is_of_stack
from .job import Job
from .pins import split_pin
from .results import Result

_BUILT_IN = ("gpuenv/", "gpuenv::")


def blank_result(job: Job, machine: Machine, backend: str) -> Result:
    cell, now = job.cell, datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
    stack = *split_pin(cell.framework), cell.python, cell.cuda, cell.cudnn
    result = Result(cell.id, job.lock.digest, now, _describe(machine.to_json()), *stack, "")
    return replace(result, backend=backend, project=job.project_digest)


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
    doubt = _doubt_of_libraries(result) or (
        None if unlike else _doubt_of_tests(result, report, project)
    )
    if doubt:
        return replace(result, summary=doubt)
    if unlike:
        return _failing(result, unlike.to_json(), "declaration")
    on_gpu = result.device == "real" and "gpuenv::usable_gpu" not in result.tests
    named = all(result.machine.values())
    if _stack_was_checked(result, report):
        result = replace(result, evidence=["loaded", "gpu"] if on_gpu and named else ["loaded"])
    return _decide(result, on_gpu, project)


def _stack_was_checked(result: Result, report: Json) -> bool:
    """Without a GPU, only that check can tell a wrong cell from a sound one."""
    return bool(report["environment"]["frameworks"]) or result.framework not in FRAMEWORKS


def _unlike_its_declaration(declared: Result, loaded: dict[str, str | None]) -> Finding | None:
    for name, wanted, found in [
        ("CUDA", declared.cuda, loaded.get("libcudart")),
        ("cuDNN", declared.cudnn, loaded.get("libcudnn")),
    ]:
        if not agree(wanted, found, parts=2 if name == "CUDA" else 3):
            message = f"The cell declares {name} {wanted}, but {found} is what loads in it."
            return Finding(f"{name.lower()}-version-mismatch", message)
    return None


def _doubt_of_libraries(result: Result) -> str | None:
    """Why this run says nothing about the cell."""
    for library in result.libraries if result.backend == "local" else ():
        if library["path"] and not library["path"].startswith("<cell>/"):
            return f"{library['name']} came from the host, not from the cell."
    return None


def _doubt_of_tests(result: Result, report: Json, project: Path) -> str | None:
    if faults(result, project):
        return None
    for finding in errors_of(result):
        if reason := excuse(finding, result, project):
            return f"{reason} {_in_words(finding)}"
    theirs = _outcomes_of_project(result)
    if result.project and "passed" not in theirs:
        skipped = "Each marked test was skipped or inconclusive; the log says why."
        none = "The project has no marked test, or none was selected. `gpuenv init` writes one."
        return skipped if theirs else none
    if not _stack_was_checked(result, report):
        return "The built-in check of CUDA's libraries was deselected; see -m and pytest's addopts."
    if report["outcome"] == "inconclusive":
        return "The smoke suite was inconclusive."
    if result.device == "cpu" and not (result.libraries or result.project):
        return "The wheel names no CUDA library that could be tried."
    return None


def _decide(result: Result, on_gpu: bool, project: Path) -> Result:
    fault = next(iter(faults(result, project)), None)
    if fault is None:
        decided_by = "smoke suite" if on_gpu or result.project else "load"
        summary = _passing(result, "a GPU" if on_gpu else "the CPU")
        return replace(result, verdict="works", decided_by=decided_by, summary=summary)
    if on_gpu:
        return _failing(result, fault, "smoke suite")
    if is_of_stack(fault) and any(library["error"] for library in result.libraries):
        return _failing(result, fault, "load")
    by_rule = fault["cause"] == "cudnn-version-mismatch"
    return _failing(result, fault, "version rule" if by_rule else "smoke suite")


def _passing(result: Result, where: str) -> str:
    loads = f"{len(result.libraries)} libraries load"
    if errors_of(result):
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

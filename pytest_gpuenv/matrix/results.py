"""One result for each cell and kind of machine: the verdict, and what it rests on."""

import dataclasses
import datetime
import json
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..compat.versions import release
from ..findings.causes import catalogue
from ..findings.report import write_json
from ..stack.machine import Machine
from .cells import Cell, split_pin
from .files import read_json
from .locks import Lock


@dataclass(frozen=True)
class Result:
    cell: str
    lock: str
    date: str
    machine: dict[str, Any]
    framework: str
    package: str
    version: str
    python: str
    cuda: str | None
    cudnn: str | None
    summary: str
    device: str | None = None
    verdict: str = "unknown"
    evidence: list[str] = field(default_factory=list)
    decided_by: str | None = None
    cause: str | None = None
    findings: list[dict[str, Any]] = field(default_factory=list)
    libraries: list[dict[str, Any]] = field(default_factory=list)
    tests: dict[str, str] = field(default_factory=dict)


def without_verdict(cell: Cell, lock: Lock, machine: Machine, summary: str) -> Result:
    today = datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    stack = *split_pin(cell.framework), cell.python, cell.cuda, cell.cudnn
    return Result(cell.id, lock.digest, today, _describe(machine), *stack, summary)


def judge(blank: Result, report: dict[str, Any], prefix: Path) -> Result:
    """Fill in a result from the report of the smoke suite."""
    report = _without_local_paths(report, prefix)
    libraries = [lib for entry in report["environment"]["frameworks"] for lib in entry["libraries"]]
    loaded = {lib["name"].partition(".")[0]: lib["version"] for lib in libraries}
    result = dataclasses.replace(
        blank,
        cuda=blank.cuda or ".".join(map(str, release(loaded.get("libcublas")))) or None,
        cudnn=blank.cudnn or loaded.get("libcudnn"),
        device=report["device"],
        findings=report["findings"],
        libraries=libraries,
        tests={test["id"]: test["outcome"] for test in report["tests"]},
    )
    doubt = _doubt(result, report["outcome"])
    if doubt:
        return dataclasses.replace(result, summary=doubt)
    on_gpu = result.device == "real" and "gpuenv::usable_gpu" not in result.tests
    result = dataclasses.replace(result, evidence=["loaded", "gpu"] if on_gpu else ["loaded"])
    return _decide(result, on_gpu)


def _doubt(result: Result, outcome: str) -> str | None:
    """Why this run says nothing about the cell."""
    for library in result.libraries:
        if library["path"] and not library["path"].startswith("<cell>/"):
            return f"{library['name']} came from the host, not from the cell."
    for finding in result.findings:
        if _is_the_machines_fault(finding):
            return f"This machine could not run it. {finding['message']}"
    if outcome == "inconclusive":
        return "The smoke suite was inconclusive."
    if result.device == "cpu" and not result.libraries and not result.findings:
        return "The wheel names no CUDA library that could be tried."
    return None


def _is_the_machines_fault(finding: dict[str, Any]) -> bool:
    """Or may be: a shared or slow machine runs out of memory and time with any cell."""
    if finding["cause"] == "crashed":
        return "SIGKILL" in finding["message"]
    group = catalogue()[finding["cause"]].group
    return group in ("Machine", "Stalls") or finding["cause"] == "out-of-memory"


def _decide(result: Result, on_gpu: bool) -> Result:
    """On the CPU a fault of the stack is a mere note to pytest, but here it is the question."""
    errors = [finding for finding in result.findings if finding["severity"] == "error"]
    of_stack = [f for f in result.findings if catalogue()[f["cause"]].group == "Stack"]
    fault = next(iter(errors if on_gpu else of_stack + errors), None)
    if fault is None:
        where = "a GPU" if on_gpu else "the CPU"
        summary = f"{len(result.libraries)} libraries load, and the smoke suite passes on {where}."
        decided_by = "smoke suite" if on_gpu else "load"
        return dataclasses.replace(result, verdict="works", decided_by=decided_by, summary=summary)
    if on_gpu:
        decided_by = "smoke suite"
    elif fault in of_stack and any(library["error"] for library in result.libraries):
        decided_by = "load"
    else:
        decided_by = "version rule" if fault["cause"] == "cudnn-version-mismatch" else "smoke suite"
    return dataclasses.replace(
        result,
        verdict="fails",
        decided_by=decided_by,
        cause=fault["cause"],
        summary=fault["message"],
    )


def save_result(folder: Path, result: Result) -> None:
    """A run that could not tell never replaces a verdict on the same lock."""
    path = folder / "results" / result.cell / f"{result.machine['id']}.json"
    if result.verdict == "unknown" and path.exists():
        earlier = _read(path)
        if earlier.verdict != "unknown" and earlier.lock == result.lock:
            return
    write_json(path, {"format": 1, **dataclasses.asdict(result)})


def read_results(folder: Path, cell: Cell) -> list[Result]:
    return [_read(path) for path in sorted((folder / "results" / cell.id).glob("*.json"))]


def _read(path: Path) -> Result:
    data = read_json(path, "result")
    return Result(**{entry.name: data[entry.name] for entry in dataclasses.fields(Result)})


def _describe(machine: Machine) -> dict[str, Any]:
    """By kind, never by host name."""
    gpu = next(iter(machine.visible_gpus), None)
    kind = f"{gpu.name} driver {machine.driver}" if gpu else "no gpu"
    name = re.sub(r"[^a-z0-9._]+", "-", f"{platform.system()} {platform.machine()} {kind}".lower())
    return {
        "id": name,
        "gpu": gpu and gpu.name,
        "capability": gpu and gpu.capability,
        "driver": gpu and machine.driver,
    }


def _without_local_paths(report: dict[str, Any], prefix: Path) -> dict[str, Any]:
    text = json.dumps(report)
    for path in prefix.resolve(), prefix:
        text = text.replace(json.dumps(str(path))[1:-1], "<cell>")
    return json.loads(text)

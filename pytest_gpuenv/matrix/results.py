"""The result of one cell on one kind of machine, and the files that keep it."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..findings.report import write_json
from .cells import Cell
from .files import MatrixError, read_json


@dataclass(frozen=True)
class Result:
    cell: str
    lock: str
    date: str  # and time, in UTC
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
    backend: str = "local"
    project: str | None = None  # the hash of the project whose tests ran, with their options
    notes: list[str] = field(default_factory=list)
    log: list[str] = field(default_factory=list)

    @property
    def place(self) -> str:
        """The kind of machine and the backend. Results from two places never replace each other."""
        return self.machine["id"] + ("" if self.backend == "local" else f"-{self.backend}")

    def is_as_expected(self, cell: Cell) -> bool:
        has_verdict = self.verdict != "unknown" and self.decided_by != "declaration"
        return has_verdict and self.cause == cell.expect


def read_results(folder: Path, pattern: str = "results/*/*.json") -> dict[Path, Result]:
    return {path: read_result(path) for path in sorted(folder.glob(pattern))}


def read_result(path: Path) -> Result:
    data = read_json(path, "result")
    names = (entry.name for entry in dataclasses.fields(Result))
    result = Result(**{name: data[name] for name in names if name in data})
    ran_on_a_card = result.device == "real" and all(result.machine.values())
    if "gpu" in result.evidence and not ran_on_a_card:
        raise MatrixError(f"{path}: it claims a GPU, but names no card, capability and driver.")
    return result


def write_result(path: Path, result: Result) -> None:
    write_json(path, {"format": 1, **dataclasses.asdict(result)})


def save_result(folder: Path, result: Result, current_lock: str | None) -> bool:
    """Add it to those of its place, and say whether it was news."""
    usual = folder / "results" / result.cell / f"{result.place}.json"
    paths = [*usual.parent.glob(usual.name), *usual.parent.glob(f"{result.place}+*.json")]
    stored = {path: read_result(path) for path in paths}
    rivals = {path: other for path, other in stored.items() if not _disagree(result, other)}
    if any(
        other == result or _worth(other, result, current_lock) > _worth(result, other, current_lock)
        for other in rivals.values()
    ):
        return False
    beside = usual.with_stem(f"{result.place}+{result.cause or result.verdict}")
    path = beside if usual in stored and usual not in rivals else usual
    write_result(path, result)
    for outdated in rivals.keys() - {path}:
        outdated.unlink()
    return True


def _disagree(one: Result, other: Result) -> bool:
    """Two answers to one question, which are both kept."""
    same_question = (one.lock, one.project) == (other.lock, other.project)
    answered = "unknown" not in (one.verdict, other.verdict)
    return same_question and answered and one.cause != other.cause


def _worth(result: Result, other: Result, current_lock: str | None) -> tuple[bool, bool, str]:
    """A run that could not tell replaces a verdict only if the project has changed since."""
    tells = result.verdict != "unknown" or result.project != other.project
    return result.lock == current_lock, tells, result.date

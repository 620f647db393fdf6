"""The finding: a cause, the evidence, the user's line and the fix."""

import linecache
from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Sequence

from .causes import catalogue

ERROR, WARNING, NOTE = "error", "warning", "note"
NOT_OBSERVED, UNKNOWN, SIMULATOR_LIMIT = "not-observed", "unknown", "simulator-limit"
_LONGEST_WORD = 40


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Finding(NamedTuple):
    cause: str
    message: str
    evidence: Sequence[str] = ()
    location: Optional[Location] = None
    fix: str = ""
    severity: str = ERROR

    @property
    def advice(self) -> str:
        """This finding's own fix, or else the usual one for its cause."""
        return self.fix or catalogue()[self.cause].fix

    @property
    def inconclusive(self) -> bool:
        return self.cause in (NOT_OBSERVED, UNKNOWN, SIMULATOR_LIMIT) and self.severity == WARNING

    def to_json(self) -> Dict[str, Any]:
        return {
            "cause": self.cause,
            "severity": self.severity,
            "message": self.message,
            "evidence": list(self.evidence),
            "fix": self.advice,
            "location": dict(self.location._asdict()) if self.location else None,
        }

    @classmethod
    def from_json(cls, data: Dict[str, Any]) -> "Finding":
        location = Location(**data["location"]) if data["location"] else None
        return cls(**{**data, "location": location})


def not_observed(message: str, evidence: Sequence[str] = (), fix: str = "") -> Finding:
    """A finding that makes its test inconclusive."""
    return Finding(NOT_OBSERVED, message, evidence, fix=fix, severity=WARNING)


def unknown(message: str, evidence: Sequence[str] = (), fix: str = "") -> Finding:
    """A finding that makes a diagnosis inconclusive."""
    return Finding(UNKNOWN, message, evidence, fix=fix, severity=WARNING)


def errors(findings: Iterable[Finding]) -> List[Finding]:
    return [finding for finding in findings if finding.severity == ERROR]


def gravest_first(findings: Iterable[Finding]) -> List[Finding]:
    return sorted(findings, key=lambda finding: (ERROR, WARNING, NOTE).index(finding.severity))


def render(findings: Iterable[Finding]) -> str:
    """Plain text whose first line can stand alone, as it does in summaries and JUnit messages."""
    return "\n\n".join(_render_one(finding) for finding in findings)


def _render_one(finding: Finding) -> str:
    label = finding.cause if finding.severity == ERROR else f"{finding.cause} ({finding.severity})"
    lines = [f"{label}: {finding.message}"]
    if finding.location:
        source = linecache.getline(*finding.location).strip()
        lines.append(f"  at {finding.location}" + (f": {source}" if source else ""))
    lines += ["  - " + item.replace("\n", "\n    ") for item in finding.evidence]
    lines.append(f"  fix: {finding.advice}")
    return "\n".join(lines)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def shortened(text: str, most: int) -> str:
    """Between two words, unless that would lose a long one, such as a path."""
    space = text.rfind(" ", most - _LONGEST_WORD, most)
    return text if len(text) <= most else f"{text[: space if space > 0 else most]} ..."

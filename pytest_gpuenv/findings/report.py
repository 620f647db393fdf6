"""The JSON report, whose shape `report.schema.json` states."""

import json
import os
from pathlib import Path
from typing import Any, Dict, Optional, Sequence

from .finding import Finding, errors, gravest_first

FORMAT = 1


def outcome_of(findings: Sequence[Finding]) -> str:
    if errors(findings):
        return "failed"
    return "inconclusive" if any(finding.inconclusive for finding in findings) else "passed"


def make_report(
    findings: Sequence[Finding], device: Optional[str], steps: int, **more: Any
) -> Dict[str, Any]:
    return {
        "format": FORMAT,
        "outcome": outcome_of(findings),
        "device": device,
        "steps": steps,
        "findings": [finding.to_json() for finding in gravest_first(findings)],
        **more,
    }


def can_be_written(path: Path) -> bool:
    """For an absolute path. Missing folders will be made."""
    try:
        folder = next(parent for parent in path.parents if parent.exists())
        writable = os.access(path if path.exists() else folder, os.W_OK)
        return writable and folder.is_dir() and not path.is_dir()
    except (OSError, StopIteration):
        return False


def write_json(path: Path, data: Any) -> None:
    write_whole(path, json.dumps(data, indent=2, allow_nan=False) + "\n")


def write_whole(path: Path, text: str) -> None:
    """Write through a temporary file, so that no reader ever sees half of it."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which must stay what it is
        path.write_text(text, encoding="utf-8")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()

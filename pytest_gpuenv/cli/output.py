"""What the subcommands share in giving their answer."""

import json
import sys
from typing import Any, Sequence

from ..findings.finding import Finding
from ..findings.report import make_report, outcome_of

BAD_USAGE = 2
_STATUSES = {"passed": 0, "failed": 1, "inconclusive": 3}


def status_of(findings: Sequence[Finding]) -> int:
    return _STATUSES[outcome_of(findings)]


def show(*blocks: str) -> None:
    text = "\n\n".join(filter(None, blocks))
    encoding = sys.stdout.encoding or "ascii"  # A log may hold what the terminal cannot.
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def show_json(findings: Sequence[Finding], **more: Any) -> None:
    show(json.dumps(make_report(findings, None, 0, **more), indent=2))

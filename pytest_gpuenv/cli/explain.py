"""`gpuenv explain`: the causes in a pasted log."""

import argparse
import sys
from typing import Any

from ..diagnose.logs import Explanation, explain
from ..findings.finding import render
from .advice import pointing_to_run
from .output import show, show_json, status_of


def add_arguments(parser: Any) -> None:
    parser.epilog = "Example: gpuenv explain job.log"
    parser.add_argument("log", metavar="LOG", help="a text file or a notebook; - reads stdin")
    parser.add_argument("--json", action="store_true", help="print the JSON report")


def main(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    try:
        with sys.stdin.buffer if options.log == "-" else open(options.log, "rb") as file:
            explanation = explain(file)
    except OSError as error:
        parser.error(f"{options.log!r} cannot be read: {error.strerror}")
    findings = pointing_to_run(explanation.findings)
    if options.json:
        show_json(findings, harmless=explanation.harmless, versions=explanation.versions)
    else:
        show(render(findings) or "The log shows no fault.", _harmless(explanation))
    return status_of(findings)


def _harmless(explanation: Explanation) -> str:
    entries = ["  - {line}\n    {why}".format(**entry) for entry in explanation.harmless]
    return "\n".join(["Harmless:", *entries]) if entries else ""

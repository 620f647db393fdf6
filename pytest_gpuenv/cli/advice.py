"""Findings advise in the plugin's terms. This puts their advice in those of a command."""

import re
from typing import Iterable, List

from ..findings.finding import Finding

_SIGNS_OF_NO_GPU = ("device-unavailable", "no-driver", "driver-too-old")


def for_a_script(findings: Iterable[Finding], device: str) -> List[Finding]:
    return [_with_its_options(_with_gpus_hidden(f) if device == "cpu" else f) for f in findings]


def pointing_to_run(findings: Iterable[Finding]) -> List[Finding]:
    """For a command that has none of those options itself."""
    return [
        f._replace(fix=re.sub(r"--gpu-(device=\w+|stall)", r"`gpuenv run --\1`", f.advice))
        for f in findings
    ]


def reword(text: str) -> str:
    """The plugin's options begin with --gpu-, and its advice for tests is of no use to a script."""
    text = re.sub(r" ?(In a test,|A shared fixture)[^\n]*?\.(?= |$)", "", text, flags=re.MULTILINE)
    return re.sub(r"--gpu-(?=device|stall|max-ram|overwrite)", "--", text).replace(
        "min_steps", "--min-steps"
    )


def _with_gpus_hidden(finding: Finding) -> Finding:
    if finding.cause not in _SIGNS_OF_NO_GPU:
        return finding
    fix = "--device cpu hides every GPU. Let the code choose, or use --device simulated or real."
    return finding._replace(cause="device-unavailable", fix=fix)


def _with_its_options(finding: Finding) -> Finding:
    message = reword(finding.message) if finding.cause == "no-steps" else finding.message
    return finding._replace(message=message, fix=reword(finding.advice) or finding.advice)

"""The one failure of a run that needs a GPU and has none that it can use."""

from typing import Dict, List, Sequence

from ...diagnose.machine import with_way_out
from ...findings.finding import ERROR, Finding, errors

# A framework's own answer often only echoes a fault that the machine or its files have shown.
_ECHOES_MACHINE = ("device-unavailable", "no-driver")
_ECHOES_FILES = ("device-unavailable", "missing-cuda-library", "no-framework")


def obstacles(machine: Sequence[Finding], frameworks: Dict[str, List[Finding]]) -> List[Finding]:
    """Every cause, given each framework's findings from its stack check; none if all is well."""
    failed = {name: found for name, found in frameworks.items() if errors(found)}
    if frameworks and not failed:  # They computed on a GPU, whatever NVML says of it.
        return []
    causes = list(machine)
    for name, findings in failed.items():
        from_files = [f._replace(severity=ERROR) for f in findings if f.severity != ERROR]
        for answer in errors(findings):
            if from_files and answer.cause in (*_ECHOES_FILES, *(f.cause for f in from_files)):
                from_files[0] = _with_answer(from_files[0], name, answer)
            elif machine and answer.cause in _ECHOES_MACHINE:
                causes[0] = _with_answer(causes[0], name, answer)
            else:
                from_files.append(answer)
        causes += from_files
    return with_way_out(causes)


def _with_answer(cause: Finding, framework: str, answer: Finding) -> Finding:
    said = [f"{framework} says: {line}" for line in answer.evidence]
    return cause._replace(evidence=[*cause.evidence, *said])

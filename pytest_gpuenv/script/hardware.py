"""Whether a script can have a GPU, from the driver and the files of its frameworks."""

from pathlib import Path
from typing import List, Sequence, Set

from ..diagnose.checkup import stack_faults
from ..diagnose.machine import machine_findings, with_way_out
from ..findings.finding import Finding
from ..frameworks.project import imported_by
from ..frameworks.registry import built_in
from ..stack.machine import Machine


def obstacles(machine: Machine, arguments: Sequence[str]) -> List[Finding]:
    """Every cause, if the machine shows no GPU. With one, the script has the last word."""
    findings = machine_findings(machine)
    if not findings:
        return []
    return with_way_out(findings + stack_faults(frameworks_of(arguments), machine))


def frameworks_of(arguments: Sequence[str]) -> List[str]:
    named = _named_modules(arguments)
    return [adapter.name for adapter in built_in() if named & {adapter.name, *adapter.companions}]


def _named_modules(arguments: Sequence[str]) -> Set[str]:
    if arguments[0] == "-m":
        return {arguments[1].partition(".")[0]}
    return imported_by([Path(arguments[0])])

"""Whether a script can have a GPU, from the driver and the files of its frameworks."""

from pathlib import Path
from typing import Iterable, List, Sequence, Set

from ..diagnose.machine import machine_findings, with_way_out
from ..diagnose.stack import stack_findings
from ..findings.finding import Finding
from ..frameworks.project import imported_by
from ..frameworks.registry import built_in
from ..stack.libraries import load_libraries
from ..stack.machine import Machine


def obstacles(machine: Machine, arguments: Sequence[str]) -> List[Finding]:
    """Every cause, if the machine shows no GPU. With one, the script has the last word."""
    findings = machine_findings(machine)
    if not findings:
        return []
    return with_way_out(findings + stack_obstacles(_named_modules(arguments)))


def stack_obstacles(modules: Iterable[str]) -> List[Finding]:
    """Why the frameworks behind these modules cannot use a GPU."""
    names = set(modules)
    used = [adapter for adapter in built_in() if names & {adapter.name, *adapter.companions}]
    builds = [adapter.build() for adapter in used if adapter.package_folder()]
    return [finding for build in builds for finding in stack_findings(build, load_libraries(build))]


def _named_modules(arguments: Sequence[str]) -> Set[str]:
    if arguments[0] == "-m":
        return {arguments[1].partition(".")[0]}
    return imported_by([Path(arguments[0])])

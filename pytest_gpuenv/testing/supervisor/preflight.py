"""What runs before the project's tests: the search for a usable GPU, and the built-in checks."""

import sys
from typing import Dict, List, Optional, Sequence, Set

import pytest

from ...diagnose.checkup import no_framework
from ...diagnose.machine import machine_findings
from ...findings.finding import Finding, errors
from ...stack.distributions import clashes
from ...stack.environment import this_environment
from ...stack.machine import read_machine
from ..adapters import find_adapters
from ..builtin import CHECKS
from ..hardware import Hardware
from ..ledger import Ledger
from ..outcomes import findings_of
from ..settings import settings_of
from .gate import obstacles
from .remote import RemoteTests
from .standins import StandIn

_GATE = "gpuenv::usable_gpu"


class Preflight:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = settings_of(config)
        self._adapters = find_adapters(config)
        self._workers: Dict[str, RemoteTests] = {}
        self._not_passed: Set[str] = set()
        known = [adapter.name for adapter in self._adapters]
        for name in self._settings.frameworks or ():
            if name not in known:
                raise pytest.UsageError(f"--gpu-frameworks knows {', '.join(known)}; not {name!r}")

    @property
    def asks_a_framework(self) -> bool:
        return bool(self._workers)

    def plan(self, session: pytest.Session, used: Sequence[str]) -> List[StandIn]:
        """The built-in checks for a project that uses these frameworks."""
        items = []
        for framework in self._choose(used):
            self._workers[framework] = RemoteTests(self._config, {}, framework)
            items += [_stand_in(session, framework, check) for check in CHECKS]
        return items

    def blocks(self, session: pytest.Session, tests: int, checks: int) -> bool:
        """Report the one failure of a run that needs a GPU and has no usable one."""
        if self._settings.device != "real":
            return False
        ledger = Ledger.of(self._config)
        answers = {framework: self._ask(session, framework) for framework in self._workers}
        machine = Hardware.of(self._config).machine
        if any(map(errors, answers.values())):
            machine = read_machine(start_cuda=True)
        causes = obstacles(machine_findings(machine), answers)
        if not causes:
            return False
        if ledger.no_framework and not tests:
            causes.append(ledger.no_framework)
        ledger.not_run, session.testscollected = tests + checks, 1
        gate = StandIn.named(session, _GATE)
        gate.log(gate.failed("call", causes))
        return True

    def run(self, item: StandIn, following: Optional[StandIn]) -> None:
        assert item.framework
        worker = self._workers[item.framework]
        needed = CHECKS[item.name]
        if needed and _nodeid(item.framework, needed) in self._not_passed:
            reports = item.skipped(f"the {needed} check did not pass")
        else:
            reports = worker.run(item, None)
        if not item.log(reports):
            self._not_passed.add(item.nodeid)
        if following is None or following.framework != item.framework:
            worker.close()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _choose(self, used: Sequence[str]) -> List[str]:
        if self._settings.frameworks is not None:
            return self._settings.frameworks
        if used:  # An adapter that only a conftest offers has no checks here.
            return [adapter.name for adapter in self._adapters if adapter.name in used]
        gutted = {each.family for each in clashes(this_environment().distributions) if each.lost}
        installed = [a.name for a in self._adapters if a.package_folder() or a.name in gutted]
        if not installed:
            names = (adapter.name for adapter in self._adapters)
            Ledger.of(self._config).no_framework = no_framework(sys.executable, names)
        return installed

    def _ask(self, session: pytest.Session, framework: str) -> List[Finding]:
        """Run the stack check unseen. Its worker stays, so the framework is imported once."""
        reports = list(self._workers[framework].run(_stand_in(session, framework, "stack"), None))
        for report in reports:
            Ledger.of(self._config).note_framework(report)
        return [finding for report in reports for finding in findings_of(report)]


def _nodeid(framework: str, check: str) -> str:
    return f"gpuenv/{framework}::{check}"


def _stand_in(session: pytest.Session, framework: str, check: str) -> StandIn:
    item = StandIn.named(session, _nodeid(framework, check), list(CHECKS).index(check))
    item.framework = framework
    item.extra_keyword_matches.update(["gpuenv", framework])
    return item

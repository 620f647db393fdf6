"""Starts the script, and stays with it until it ends or must be stopped."""

import math
import sys
import time
from pathlib import Path
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence, Set

from ..agent.devices import variables_for
from ..agent.orders import Orders
from ..diagnose import activity
from ..diagnose.endings import findings_despite_stop, signal_name
from ..diagnose.snapshot import Snapshot
from ..findings.finding import WARNING, Finding, errors, not_observed, render
from ..frameworks.plugins import adapter_plugins
from ..supervise.members import Member
from ..supervise.process import Process
from ..supervise.supervision import FaultError, Supervision
from ..watch.job import Job
from ..watch.recording import Recording
from ..watch.transport import unpack
from .settings import Settings
from .signals import Signals
from .verdict import judge_so_far

# Time to end after a second Ctrl-C, for a script in native code that cannot hear it.
_GRACE_SECONDS = 3
_SILENCE_WORTH_EXPLAINING = 3
_JUDGE_EVERY_SECONDS = 10


class Run(NamedTuple):
    """How it ended, and what was seen."""

    faults: Sequence[Finding]
    job: Job
    started_at: float
    frameworks: Sequence[str] = ()
    complete: bool = False  # It reached its end or the step limit.
    at_limit: bool = False
    signal: Optional[int] = None  # that it was interrupted by
    limits: Sequence[Finding] = ()  # of the simulated GPU


class Runner:
    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self._settings, self._notify = settings, notify
        self._signals = Signals()
        self._before_interrupt: List[Finding] = []
        self._kill_at = math.inf
        self._judged_at = time.monotonic()
        self._told: Set[str] = set()

    def run(self) -> Run:
        settings, started_at = self._settings, time.time()
        with self._signals.caught():
            command = [sys.executable, *settings.arguments]
            self._process = Process(command, self._environment, Path.cwd(), talks=False)
            try:
                on_gpu = settings.device == "real"
                self._supervision = Supervision(
                    self._process, settings.limits, self._notify, on_gpu
                )
                return self._conclude(self._follow(), started_at)
            finally:
                self._process.close()

    def _environment(self, folder: Path) -> Dict[str, str]:
        env = Orders(str(folder), adapter_plugins(), self._settings.steps).environment()
        env["PYTHONUNBUFFERED"] = "1"  # so that a crash or a stop loses no output
        return {**env, **variables_for(self._settings.device, self._settings.cards)}

    def _follow(self) -> List[Finding]:
        while not self._all_at_limit():
            try:
                message = self._supervision.poll()
            except FaultError as fault:
                return [fault.finding]
            if message and message["kind"] == "exited":
                return self._supervision.ending_findings(message["status"])
            self._pass_signals_on()
            if time.monotonic() >= self._kill_at:
                return [Finding("crashed", "The process was killed.")]
            self._tell_of_unsound_training()
        return []

    def _pass_signals_on(self) -> None:
        supervision, signals = self._supervision, self._signals
        stuck = supervision.silence >= _SILENCE_WORTH_EXPLAINING
        if stuck and signals.ending_is_pending and not signals.endings:
            self._before_interrupt = [supervision.diagnose()._replace(severity=WARNING)]
        signals.pass_on(self._process)
        if len(signals.endings) > 1 and stuck:
            self._kill_at = min(self._kill_at, time.monotonic() + _GRACE_SECONDS)

    def _all_at_limit(self) -> bool:
        """Then a launcher must not go on as if its trainers had done their work."""
        if self._settings.steps is None:
            return False
        trainers = [member for member in self._supervision.members if member.status["steps"]]
        return any(m.status["at_limit"] for m in trainers) and all(map(_is_done, trainers))

    def _tell_of_unsound_training(self) -> None:
        """A run of days should not have to end before anyone hears that it is on the CPU."""
        if time.monotonic() - self._judged_at >= _JUDGE_EVERY_SECONDS:
            self._judged_at = time.monotonic()
            for finding in judge_so_far(self._job(), self._settings):
                if finding.cause not in self._told:
                    self._told.add(finding.cause)
                    self._notify(f"the script goes on, but so far:\n{render([finding])}")

    def _job(self) -> Job:
        recordings = [unpack(member.status["recording"]) for member in self._supervision.members]
        return Job(recordings or [Recording({})])

    def _conclude(self, faults: List[Finding], started_at: float) -> Run:
        members = self._supervision.members
        members.refresh()
        faults = [*faults, *filter(None, [self._supervision.unheard()])]
        frameworks = sorted({name for member in members for name in member.status["frameworks"]})
        limits = {each["message"]: each for m in members for each in m.status["limits"]}
        faults_end_it = errors(faults) or any(fault.inconclusive for fault in faults)
        run = Run(faults, self._job(), started_at, frameworks, complete=not faults_end_it)
        run = run._replace(limits=[Finding.from_json(each) for each in limits.values()])
        stopped_at = {m.pid: m.status["at_limit"] for m in members if m.status["at_limit"]}
        if stopped_at:
            ordered = sorted(members, key=lambda member: member.pid != self._process.pid)
            faults = findings_despite_stop(Snapshot([m.as_process() for m in ordered]), stopped_at)
            return run._replace(faults=faults, complete=True, at_limit=True)
        if self._signals.endings and errors(faults):
            number = self._signals.endings[-1]
            message = f"The run was interrupted by {signal_name(number)}."
            fix = "Let it run to its end, or pass --steps N."
            interrupted = not_observed(message, fix=fix)
            return run._replace(faults=[interrupted, *self._before_interrupt], signal=number)
        return run


def _is_done(member: Member) -> bool:
    return not member.alive or activity.is_exiting(member.as_process().stack)

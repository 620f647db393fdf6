"""Waits for a child's messages, and turns its stalls and its death into findings."""

import contextlib
import os
import time
from typing import Callable, Iterator, NamedTuple, Optional, Tuple

import psutil

from ..diagnose import activity
from ..diagnose.faults import Helper, Snapshot, crash_finding, stall_finding, timeout_finding
from ..findings.finding import Finding
from ..findings.frames import Stack, user_location
from . import stacks
from .channel import Message
from .process import Process
from .progress import Progress
from .tree import Tree

_POLL_SECONDS = 0.1
_DUMP_SECONDS = 1.0
_EXPLAIN_AFTER_SECONDS = 60
_LONGEST_COMMAND = 120
_MOST_CHILDREN = 4


class Limits(NamedTuple):
    stall: float
    timeout: float
    timeout_setting: str = "--gpu-timeout"


class FaultError(Exception):
    """The child died, or must be stopped."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Supervision:
    def __init__(self, process: Process, limits: Limits, notify: Callable[[str], None]) -> None:
        self._process = process
        self._notify = notify
        self._progress: Optional[Progress] = None
        self._stacks = process.folder / stacks.FILE_NAME
        self._dumps_read = 0
        self.begin(limits)

    def begin(self, limits: Limits) -> None:
        """Start the clocks for a new piece of work."""
        self._limits = limits
        self._deadline = time.monotonic() + limits.timeout
        self._tighter: Optional[Tuple[float, Limits]] = None
        self._notified = False

    def forget_dumps(self) -> None:
        """Call it while the child is idle, so that an old stack explains no new death."""
        self._new_dump()

    def tighten(self, seconds: float, grace: float, setting: str) -> None:
        """Add a second limit on the whole time, counted from now, until `loosen`."""
        limits = self._limits._replace(timeout=seconds, timeout_setting=setting)
        self._tighter = time.monotonic() + seconds + grace, limits

    def loosen(self) -> None:
        self._tighter = None

    def next_message(self) -> Message:
        """The next message that is not about supervision itself. Raises FaultError."""
        if self._progress:
            self._progress.advance()
        self._check_limits()  # also for a child that never stops talking
        while True:
            message = self._process.receive(_POLL_SECONDS)
            if message is None:
                self._check_limits()
            elif message["kind"] == "exited":
                raise FaultError(crash_finding(message["status"], self._new_dump()))
            elif message["kind"] == "spawned":
                self._progress = Progress(Tree(message["pid"]))
            elif message["kind"] != "beat":
                return message
            elif self._progress:
                self._progress.beat(message)

    def _check_limits(self) -> None:
        progress = self._progress
        if progress is None:
            return
        if activity.in_debugger(progress.main_stack):
            progress.advance()
            self.begin(self._limits)
        progress.look()
        deadline, limits = min(filter(None, [(self._deadline, self._limits), self._tighter]))
        if time.monotonic() >= deadline:
            snapshot = self._last_snapshot(progress, self._main_stack(progress))
            finding = timeout_finding(snapshot, limits.timeout, limits.timeout_setting)
            raise FaultError(finding)
        if progress.silence >= limits.stall:
            self._stop_unless_at_long_work(progress)
        elif progress.silence >= _EXPLAIN_AFTER_SECONDS:
            where = user_location(progress.main_stack)
            work = progress.long_work(progress.main_stack)
            at = f" at {where}" if where else ""
            waiting = (
                f"no progress for {progress.silence:.0f} s{at}; stopping at {limits.stall:g} s"
            )
            self._notify_once(f"{work}{at}; waiting for it" if work else waiting)

    def _stop_unless_at_long_work(self, progress: Progress) -> None:
        stack = self._main_stack(progress)
        work = progress.long_work(stack)
        if work is None:
            finding = stall_finding(self._last_snapshot(progress, stack), self._limits.stall)
            raise FaultError(finding)
        self._notify_once(f"{work}; waiting for it")
        progress.advance()

    def _notify_once(self, text: str) -> None:
        if not self._notified:
            self._notified = True
            self._notify(text)

    def _main_stack(self, progress: Progress) -> Stack:
        """A signal cuts a C `sleep` short, so it is sent only if the heartbeat has no stack."""
        if progress.frozen or not progress.main_stack:
            return self._dump(progress.tree.pid) or progress.main_stack
        return progress.main_stack

    def _last_snapshot(self, progress: Progress, stack: Stack) -> Snapshot:
        """For a process that is about to be killed, since it signals the children."""
        others = list(progress.threads.items())[1:]
        threads = [Helper(f"thread {name}", s) for name, s in others if user_location(s)]
        frozen = progress.frozen
        return Snapshot(
            stack, progress.usage.cpu, frozen, [*threads, *self._children(progress.tree)]
        )

    def _children(self, tree: Tree) -> Iterator[Helper]:
        for child in tree.children()[:_MOST_CHILDREN]:
            with contextlib.suppress(psutil.Error):
                if tree.is_fork(child):
                    yield Helper(f"child process {child.pid}", self._dump(child.pid))
                else:
                    command = " ".join(child.cmdline())[:_LONGEST_COMMAND]
                    yield Helper(f"child process {child.pid} is {child.status()}: {command}", ())

    def _dump(self, pid: int) -> Stack:
        if not stacks.DUMP_SIGNAL or not self._stacks.exists():
            return []
        size = self._dumps_read = self._stacks.stat().st_size
        with contextlib.suppress(OSError):
            os.kill(pid, stacks.DUMP_SIGNAL)
        deadline = time.monotonic() + _DUMP_SECONDS
        while time.monotonic() < deadline:  # until the dump has begun and stopped growing
            time.sleep(0.03)
            before, size = size, self._stacks.stat().st_size
            if size == before > self._dumps_read:
                break
        return self._new_dump()

    def _new_dump(self) -> Stack:
        data = self._stacks.read_bytes() if self._stacks.exists() else b""
        start, self._dumps_read = self._dumps_read, len(data)
        return stacks.parse_dump(data[start:].decode(errors="replace"))

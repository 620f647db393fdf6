"""Why a supervised process stalled, ran out of time or died."""

import signal
from typing import List, NamedTuple, Optional, Sequence

from ..findings.finding import Finding
from ..findings.frames import Stack, describe, user_location
from .activity import waits_for_input

# The share of one core above which a process counts as computing.
BUSY = 0.1
_MOST_HELPERS = 4


class Helper(NamedTuple):
    """Another thread, or a child process."""

    name: str
    stack: Stack


class Snapshot(NamedTuple):
    stack: Stack
    cpu: float = 0.0  # in cores, for the whole process tree
    holds_gil: bool = False
    helpers: Sequence[Helper] = ()


def stall_finding(snapshot: Snapshot, seconds: float) -> Finding:
    location = user_location(snapshot.stack)
    if waits_for_input(snapshot.stack):
        cause, what = "input-starved", "training waits for input that does not come"
        feeders = [user_location(helper.stack) for helper in snapshot.helpers]
        location = next(filter(None, feeders), location)
    elif snapshot.cpu >= BUSY:
        cause, what = "busy-loop", "the CPU is busy, and nothing is trained or computed"
    else:
        cause, what = "deadlock", "everything waits"
    return Finding(cause, f"No progress for {seconds:g} s: {what}.", _evidence(snapshot), location)


def timeout_finding(snapshot: Snapshot, seconds: float, setting: str) -> Finding:
    message = f"Still running after {seconds:g} s."
    fix = f"Make the test smaller, or raise {setting}."
    return Finding("timeout", message, _evidence(snapshot), user_location(snapshot.stack), fix)


def crash_finding(status: Optional[int], stack: Stack) -> Finding:
    """`status` is as subprocess gives it: negative for a signal."""
    fix = ""
    if status is None:
        message = "The process vanished."
    elif status >= 0:
        message = f"The process exited with status {status} before its work was done."
        fix = "Raise an exception instead of exiting; if a library exits, read its output."
    else:
        name = _signal_name(-status)
        message = f"The process was killed by {name}."
        if name == "SIGKILL":
            fix = "The kernel sends SIGKILL when memory runs out: check `dmesg`, and use less."
    return Finding("crashed", message, _stack_evidence("stack", stack), user_location(stack), fix)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _evidence(snapshot: Snapshot) -> List[str]:
    evidence = [f"CPU use, with child processes: {snapshot.cpu:.0%} of a core"]
    if snapshot.holds_gil:
        evidence.append("native code holds the GIL, so no Python thread can run")
    evidence += _stack_evidence("stack", snapshot.stack)
    for helper in snapshot.helpers[:_MOST_HELPERS]:
        evidence += _stack_evidence(helper.name, _own_frames(helper.stack)) or [helper.name]
    return evidence


def _own_frames(stack: Stack) -> Stack:
    """A forked child's stack starts with a copy of its parent's."""
    starts = [index for index, frame in enumerate(stack) if frame.function == "_bootstrap"]
    return stack[starts[-1] :] if starts else stack


def _stack_evidence(title: str, stack: Stack) -> List[str]:
    lines = describe(stack)
    return [f"{title}, innermost last:\n{lines}"] if lines else []

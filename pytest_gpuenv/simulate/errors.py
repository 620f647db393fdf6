"""The simulator's two kinds of error: refusals, which a real GPU makes too, and its own limits."""

import contextlib
import sys
from typing import Any, Callable, Iterator, List, NoReturn, Optional, Type, TypeVar

from pytest_gpuenv.core.debug import log
from pytest_gpuenv.core.finding import Finding, Location, Severity
from pytest_gpuenv.core.frames import caller_location
from pytest_gpuenv.core.hollow import hollow_run
from pytest_gpuenv.diagnose.exceptions import summarise
from pytest_gpuenv.diagnose.simulated import MARK, limit_finding

Error = TypeVar("Error", bound=Exception)
_MOST_KEPT = 8


class LimitLog:
    """The limits that this process has met, including those whose exception was caught."""

    def __init__(self) -> None:
        self._met: List[Finding] = []
        self._unpatched: List[Finding] = []

    def met(self) -> List[Finding]:
        """Return the limits that were met since `clear`."""
        return list(self._met)

    def unpatched(self) -> List[Finding]:
        """Return the parts of a framework that could not be patched. `clear` keeps these."""
        return list(self._unpatched)

    def add(self, limit: Finding) -> None:
        if limit not in self._met and len(self._met) < _MOST_KEPT:
            self._met.append(limit)

    def add_unpatched(self, limit: Finding) -> None:
        self._unpatched.append(limit)

    def clear(self) -> None:
        self._met.clear()


limit_log = LimitLog()


class SimulatorLimitError(Exception):
    """Raised when the code needs something that only a real GPU has.

    It is not a RuntimeError, so that handlers of CUDA's errors do not catch it.
    """


def refusal(kind: Type[Error], message: str, *evidence: str) -> Error:
    """Return the exception that a real GPU raises, with lines of `evidence` after its message."""
    lines = evidence or ["a real GPU refuses this too"]
    return kind("\n".join([message, *(MARK + line for line in lines)]))


def limit(feature: str) -> SimulatorLimitError:
    """Log that the code needs `feature`, such as "a CUDA graph", and return an error to raise."""
    finding = limit_finding(feature, caller_location())
    limit_log.add(finding)
    return SimulatorLimitError(finding.message)


def note_limit(feature: str, *evidence: str) -> None:
    """Log that the code needs `feature`, and let it go on, so that its other faults are found."""
    limit_log.add(limit_finding(feature, caller_location())._replace(evidence=evidence))


def note_unmodelled(feature: str, location: Optional[Location] = None) -> None:
    """Log that a hollow run uses something whose memory is unknown, at the first line that does."""
    message = f"The job uses {feature}, whose memory on the card is not modelled."
    if hollow_run() and all(each.message != message for each in limit_log.met()):
        limit_log.add(
            limit_finding(feature, location or caller_location())._replace(message=message)
        )


#: Each is called with an exception that ends a process or a thread, and may log a limit for it.
on_failure: List[Callable[[BaseException], None]] = []


def note_failure(error: BaseException) -> None:
    for explain in on_failure:
        explain(error)


def unsupported(feature: str) -> Callable[..., NoReturn]:
    """Return a function that takes any arguments and raises `limit(feature)`."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        __tracebackhide__ = True
        raise limit(feature)

    return refuse


def made_up(feature: str) -> None:
    """Log that the simulator invented a figure for `feature`, such as the memory in use.

    The figure is harmless to print, so this is only a note unless the caller contains an assertion.
    """
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pytest_gpuenv."):
        frame = frame.f_back
    asserts = any(name.lower().startswith("assert") for name in frame.f_code.co_names)
    limit_log.add(
        limit_finding(feature)._replace(severity=Severity.WARNING if asserts else Severity.NOTE)
    )


@contextlib.contextmanager
def patching(what: str) -> Iterator[None]:
    """Log any exception in the block as a lasting limit, named `what`, and suppress it.

    A patch that no longer fits a framework must neither break its import nor let a run pass.
    """
    try:
        yield
        log.debug("simulator: patched %s", what)
    except Exception as error:
        log.debug("simulator: could not patch %s", what, exc_info=True)
        limit_log.add_unpatched(limit_finding(what)._replace(evidence=[summarise(error)]))

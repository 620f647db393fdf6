"""What the simulated GPU refuses, and what it cannot do."""

import contextlib
import sys
from typing import Any, Iterator, List, Type, TypeVar

from ..diagnose.exceptions import summarise
from ..diagnose.simulated import MARK, limit_finding
from ..findings.finding import NOTE, WARNING, Finding
from ..findings.frames import caller_location

Error = TypeVar("Error", bound=Exception)
_MOST_KEPT = 8

#: The limits that were met since this was last cleared, even if the user's code caught them.
limits_met: List[Finding] = []
#: The parts of a framework that could not be patched, which hold for the whole process.
broken: List[Finding] = []


class SimulatorLimitError(Exception):
    """No RuntimeError, so that code which expects one of CUDA's does not take it for that."""


def refusal(kind: Type[Error], message: str, *evidence: str) -> Error:
    """CUDA's own message, then what only we know. As text, that survives the way from a worker."""
    lines = evidence or ["a real GPU refuses this too"]
    return kind("\n".join([message, *(MARK + line for line in lines)]))


def limit(feature: str) -> SimulatorLimitError:
    """To raise for a feature, such as "a Triton kernel", that only a real card has."""
    finding = limit_finding(feature, caller_location())
    _keep(finding)
    return SimulatorLimitError(finding.message)


def made_up(feature: str) -> None:
    """For an answer that is harmless to print. It is a limit where an assertion may rest on it."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pytest_gpuenv."):
        frame = frame.f_back
    asserts = any(name.lower().startswith("assert") for name in frame.f_code.co_names)
    _keep(limit_finding(feature)._replace(severity=WARNING if asserts else NOTE))


def _keep(finding: Finding) -> None:
    if finding not in limits_met and len(limits_met) < _MOST_KEPT:
        limits_met.append(finding)


@contextlib.contextmanager
def patching(what: str) -> Iterator[None]:
    """A patch that no longer fits must neither break the user's import nor let a run pass."""
    try:
        yield
    except Exception as error:
        broken.append(limit_finding(what)._replace(evidence=[summarise(error)]))

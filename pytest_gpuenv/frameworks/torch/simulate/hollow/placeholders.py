"""Follows the numbers that a hollow run did not compute, and notices when a shape depends on one.

Printing a loss does no harm. But if such a number sizes a tensor or steers the model, the run no
longer allocates what the real job would, and that is a limit.
"""

import contextlib
import functools
import linecache
import re
import sys
import threading
import traceback
from types import CodeType, FrameType
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import torch

from pytest_gpuenv.core.finding import Location
from pytest_gpuenv.core.frames import caller_location, is_our_file, is_user_file, located
from pytest_gpuenv.diagnose.simulated import limit_finding
from pytest_gpuenv.simulate.errors import limit_log, note_unmodelled

from .. import private
from ..calls import names
from ..memory.accounts import HOLLOW
from ..tags import card_of, holder_of, tensors_in
from .tensors import CHOICE, THRESHOLD, taint_of

__tracebackhide__ = True
_MOST_READS = 8
_SHAPE = "A shape depends on numbers that were not computed, so the job's memory is unknown."
_BRANCH = "The job is steered by numbers that were not computed, so its memory is unknown."
_FIX = "Measure it on a real GPU with `gpuenv run`, or at a small size with --device simulated."
_PACK = torch.ops.aten._pack_padded_sequence.default
_LAYERS = names("mm addmm convolution")
_ASSERTION = re.compile(r"\A\s*assert\b|\A.*\b_(assert|check)\w*\(|:\s*raise\b")
_reads: Dict[Location, None] = {}
_counts_read_at: List[Location] = []


class _ThreadState(threading.local):
    is_printing = False


class _Read(NamedTuple):
    """Python has got an array or a count. The functions are as `_identity` names them."""

    location: Location
    reader: Any  # the user's innermost function
    library: Any  # the function that it had called, if the numbers have yet to return from there


class _Step:
    """What has happened since the last backward pass."""

    has_begun = False  # A batch has reached the card, or a layer has run.
    read: Optional[_Read] = None


_thread, _step = _ThreadState(), _Step()


def reads() -> List[Location]:
    """Return the user's lines that have read a placeholder."""
    return list(_reads)[:_MOST_READS]


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """Ignore what PyTorch does to format a tensor, such as picking out the finite numbers."""
    outer, _thread.is_printing = _thread.is_printing, True
    try:
        yield
    finally:
        _thread.is_printing = outer


def observer_of(operator: Any) -> Callable[[List[Any], Sequence[Any], Any], None]:
    """Return the function that looks at the tensors and the arguments of an operator's calls."""
    if operator is torch.ops.aten._local_scalar_dense.default:
        return lambda tensors, *_: note_read(tensors[0])
    if torch.Tag.dynamic_output_shape in operator.tags or operator is _PACK:
        return functools.partial(_check_shape, operator)
    return _check_for_emptiness


def _check_shape(operator: Any, _: List[Any], args: Sequence[Any], kwargs: Any) -> None:
    if any(map(taint_of, _deciding_the_shape(operator, args, kwargs))):
        _note(_SHAPE, f"they decide the size of the result of `{private.name_of(operator)}`")


def _check_for_emptiness(tensors: List[Any], *_: Any) -> None:
    if _counts_read_at and any(map(_is_emptied, tensors)):
        _note(_SHAPE, f"a count read as 0 at {_counts_read_at[-1]}, and now a tensor is empty")


def note_read(tensor: Any) -> None:
    """Look at a tensor whose numbers Python is about to get."""
    taint = taint_of(tensor) if HOLLOW and not _thread.is_printing else 0
    if not taint:
        return
    location = caller_location()
    if location:
        _reads[location] = None
    is_in_model, is_a_condition = _is_inside_a_module(), tensor.dtype == torch.bool
    if is_a_condition and _is_an_assertion():
        return
    if taint >= THRESHOLD and is_in_model:
        _note(_BRANCH, "its forward pass reads an index, a count or a comparison")
    elif taint == CHOICE and is_a_condition and tensor.numel() == 1:
        _note(_BRANCH, "it branches on an index or a mask, as when it stops generating text")
    elif location and (taint == CHOICE or is_in_model):
        _counts_read_at[:] = [location]
    is_a_length = taint == CHOICE and torch.is_grad_enabled()  # An evaluation counts right answers.
    if location and (tensor.numel() > 1 or is_a_length) and _step.has_begun:
        _step.read = _read_at(location, is_in_model)


def _read_at(location: Location, is_in_model: bool) -> _Read:
    callers = (each for each in _frames() if not is_our_file(each.f_code.co_filename))
    library = None
    for frame in callers:
        if _is_users(frame):
            break
        library = None if is_in_model else _identity(frame)
    return _Read(location, _identity(frame), library)


def note_skipped(name: str, args: Sequence[Any]) -> None:
    """Notice a function that reads an array or a count, and then trains before any backward pass.

    It may have chosen its samples or its length by that. Logging comes after the last layer.
    A trainer that evaluates and then trains within one call has shown the user's code nothing.
    """
    if name in _LAYERS and private.is_in_backward():
        _step.has_begun, _step.read = False, None
    elif name in _LAYERS or name == "randn" or (name == "_to_copy" and card_of(args[0]) < 0):
        _step.has_begun = True
    if name in _LAYERS and _step.read and torch.is_grad_enabled():
        read, _step.read = _step.read, None
        running = set(map(_identity, _frames()))
        if read.reader in running and read.library not in running:
            _note(_BRANCH, f"it reads results at {read.location}, and trains on what may follow")


def note_unknown_operator(operator: Any, tensors: List[Any]) -> None:
    """Look at a call of another library's operator, whose kernel and temporaries are unknown."""
    if HOLLOW and not str(operator).startswith("profiler.") and any(map(taint_of, tensors)):
        note_unmodelled(f"the operator {operator}")


def _deciding_the_shape(operator: Any, args: Sequence[Any], kwargs: Any) -> List[Any]:
    name = private.name_of(operator)
    if name == "index":
        return [each for each in tensors_in(args[1]) if each.dtype in (torch.bool, torch.uint8)]
    if name == "_ctc_loss":
        return tensors_in(args[2:])
    if kwargs.get("output_size") is not None or name.startswith("linalg_"):
        return []
    return tensors_in(args[1:2] if name == "masked_select" or operator is _PACK else args[:1])


def _is_emptied(tensor: Any) -> bool:
    return not tensor.numel() and (tensor.dim() > 1 or holder_of(tensor).nbytes() > 0)


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))


def _is_users(frame: FrameType) -> bool:
    return is_user_file(located(frame.f_code.co_filename))


def _identity(frame: FrameType) -> Tuple[int, CodeType]:
    """Name a running function without keeping its frame, and so its tensors, alive."""
    return id(frame), frame.f_code


def _is_inside_a_module() -> bool:
    return any(frame.f_code is private.MODULE_CALL for frame in _frames())


def _is_an_assertion() -> bool:
    """Return whether the line that reads a condition only decides whether to raise an error."""
    frame = next(each for each in _frames() if not is_our_file(each.f_code.co_filename))
    lines = (linecache.getline(frame.f_code.co_filename, frame.f_lineno + n) for n in (0, 1))
    return bool(_ASSERTION.search("".join(lines)))


def _note(message: str, evidence: str) -> None:
    if not _thread.is_printing:
        limit = limit_finding("", caller_location())
        limit_log.add(limit._replace(message=message, evidence=[evidence], fix=_FIX))

"""Which value a JSON or msgpack writer refused, found in the frames of its exception."""

import itertools
import re
import traceback
from types import FrameType
from typing import Any, Iterator, List, Optional, Tuple

from ..findings.frames import Frame, is_user_file, source_of
from .values import unfit_for_json

_WRITER = re.compile(r"dump|pack|write_json|to_json|serialize|^encode$")
_MOST_TRIED = 100


def refused_value(error: BaseException) -> Optional[str]:
    """Such as "meta['loss'] is a torch.Tensor"."""
    frames = list(traceback.walk_tb(error.__traceback__))
    for name, value in _written(frames):
        for sentence, part in itertools.islice(unfit_for_json(value, name), _MOST_TRIED):
            # A writer may be able to convert some parts, so the error has to name this one.
            if type(part).__name__ in str(error) or repr(part)[:20] in str(error):
                return sentence
    return None


def _written(frames: List[Tuple[FrameType, int]]) -> Iterator[Tuple[str, Any]]:
    """What may have been written, and a name for it."""
    for index, (frame, _) in enumerate(frames):
        code = frame.f_code
        if _WRITER.search(code.co_name) and not is_user_file(code.co_filename):
            for parameter in code.co_varnames[: code.co_argcount]:
                value = frame.f_locals.get(parameter)
                if isinstance(value, (dict, list, tuple)):
                    yield _name_for(value, frames[:index]), value
    yield from _variables_on_line(*frames[-1]) if frames else ()  # A native writer has no frame.
    for frame, _ in frames:
        if frame.f_code.co_name in ("dump", "dumps") and "obj" in frame.f_locals:
            yield "the value", frame.f_locals["obj"]


def _name_for(value: Any, callers: List[Tuple[FrameType, int]]) -> str:
    for frame, line in callers:
        for name, known in _variables_on_line(frame, line):
            if known is value:
                return name
    return "data"


def _variables_on_line(frame: FrameType, line: int) -> Iterator[Tuple[str, Any]]:
    """The containers that a line names, such as `metrics` or `self.meta`. Runs no user's code."""
    variables = {**frame.f_globals, **frame.f_locals}
    source = source_of(Frame(frame.f_code.co_filename, line, ""))
    for name, attribute in re.findall(r"(\w+)(?:\.(\w+))?", source):
        value = variables.get(name)
        if attribute and not isinstance(value, (dict, list, tuple)):
            attributes = getattr(value, "__dict__", {})
            name = f"{name}.{attribute}"
            value = attributes.get(attribute, attributes.get(f"_{attribute}"))
        if isinstance(value, (dict, list, tuple)):
            yield name, value

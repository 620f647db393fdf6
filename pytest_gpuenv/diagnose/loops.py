"""Whether a line lies in a training loop, judged by the calls that the loop makes."""

import ast
import functools
import linecache
import os
import re
from typing import List, Tuple

from ..findings.frames import PROJECT, Stack, is_user_file

_TRAINS = re.compile(r"backward|step|apply_(gradients|updates)|^train|^fit|^minimize$")


def in_training_loop(stack: Stack) -> bool:
    return any(
        first <= frame.line <= last
        for frame in stack
        if is_user_file(frame.file)
        for first, last in _training_loops(frame.file)
    )


@functools.lru_cache(maxsize=None)
def _training_loops(file: str) -> List[Tuple[int, int]]:
    """The first and last line of each."""
    try:
        module = ast.parse("".join(linecache.getlines(os.path.join(PROJECT, file))))
    except (SyntaxError, ValueError, RecursionError):
        return []
    loops = [node for node in ast.walk(module) if isinstance(node, (ast.For, ast.While))]
    return [
        (loop.lineno, max(getattr(node, "lineno", 0) for node in ast.walk(loop)))
        for loop in loops
        if any(map(_trains, ast.walk(loop)))
    ]


def _trains(node: ast.AST) -> bool:
    called = node.func if isinstance(node, ast.Call) else None
    return bool(_TRAINS.search(getattr(called, "attr", "") or getattr(called, "id", "")))

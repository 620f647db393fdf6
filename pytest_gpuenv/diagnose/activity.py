"""What a thread is doing, as far as its stack tells."""

import re
from typing import Optional, Pattern

from ..findings.frames import Stack, is_user_file

# Each pattern is matched against "file:function".
_DEBUGGER = re.compile(r"/bdb\.py:(?!run)|/pdb\.py:interaction|pydevd.*:_?do_wait_suspend")
_IMPORT = re.compile(r"<frozen importlib\._bootstrap>:")
_COMPILER = re.compile(
    r"/torch/_dynamo/convert_frame\.py:|/torch/utils/cpp_extension\.py:"
    r"|/torch/_inductor/(compile_fx|codecache|async_compile)\.py:|/triton/compiler/"
    r"|:backend_compile|:func_graph_from_py_func$|/pytest_gpuenv/.*:first_run$"
    # Where CUDA compiles PTX for a card that the build has no code for:
    r"|/python/client/session\.py:__init__$|/eager/context\.py:ensure_initialized$"
    r"|/pytest_gpuenv/testing/builtin\.py:runtest$"
)
_INPUT_WAIT = re.compile(
    r"/torch/utils/data/dataloader\.py:_next_data$|:iterator_get_next"
    r"|/pytest_gpuenv/.*:run_on_queue$|/data_utils\.py:get$"
)


def in_debugger(stack: Stack) -> bool:
    return _innermost(_DEBUGGER, stack) is not None


def waits_for_input(stack: Stack) -> bool:
    return _innermost(_INPUT_WAIT, stack) is not None


def imports_a_library(stack: Stack) -> bool:
    return _library_work(_IMPORT, stack)


def compiles(stack: Stack) -> bool:
    return _library_work(_COMPILER, stack)


def _library_work(pattern: Pattern[str], stack: Stack) -> bool:
    """A loop in the user's module is no import at work, though an import started it."""
    index = _innermost(pattern, stack)
    if index is None:
        return False
    inner = stack[index:] if pattern is _IMPORT else stack[-1:]
    return not any(is_user_file(frame.file) for frame in inner)


def _innermost(pattern: Pattern[str], stack: Stack) -> Optional[int]:
    for index in reversed(range(len(stack))):
        frame = stack[index]
        if pattern.search(frame.file.replace("\\", "/") + ":" + frame.function):
            return index
    return None

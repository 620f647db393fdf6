"""Stands between a framework's function and its callers."""

import contextlib
import functools
import inspect
from typing import Any, Callable


def wrapping(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """A function like `original`, which calls `wrapper(original, *args, **kwargs)`."""

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return wrapper(original, *args, **kwargs)

    with contextlib.suppress(TypeError, ValueError):  # Keras reads the arguments of `fit`.
        wrapped.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    return wrapped

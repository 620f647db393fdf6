"""Changes to TensorFlow that can be taken back together."""

import contextlib
from typing import Any, Callable

from ...watch.wrapping import wrapping


class Patches:
    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()

    def replace(self, owner: Any, name: str, value: Any) -> None:
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Send calls of `owner.name` to `wrapper(original, *args, **kwargs)`."""
        self.replace(owner, name, wrapping(getattr(owner, name), wrapper))

    def wrap_if_there(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """For a feature that only some releases have."""
        if hasattr(owner, name):
            self.wrap(owner, name, wrapper)

    def wrap_getter(self, kind: type, name: str, wrapper: Callable[[Any, Any], Any]) -> None:
        """Make a property give `wrapper(instance, its real value)`."""
        real = getattr(kind, name)
        setter = getattr(real, "fset", None)
        self.replace(kind, name, property(lambda self: wrapper(self, real.__get__(self)), setter))

    def undo(self) -> None:
        self._undo.close()

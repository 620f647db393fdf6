"""When the steps ran, and how long the loop waited for input between them."""

import threading
from time import perf_counter, time  # bound early, because tests mock them
from typing import Any, Callable, Optional


class Timing:
    def __init__(self) -> None:
        # By the wall clock, which every process shares.
        self.first_step_at: Optional[float] = None
        self.seconds = 0.0  # from the first step to the last
        self.timed_steps = 0
        self.input_seconds: Optional[float] = None  # None until a known source of input is read
        self.thread: Optional[int] = None  # the one that steps
        self._started = self._waited = 0.0
        self._waiting = False

    def step(self, count: int) -> None:
        if self.first_step_at is None:
            self.first_step_at, self._started = time(), perf_counter()
        else:
            self.seconds = perf_counter() - self._started
            self.timed_steps += count
        if self._waited:  # What is read after the last step, as for evaluation, is left out.
            self.input_seconds = self._waited

    def read_input(self, read: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        if self._waiting or self.first_step_at is None or threading.get_ident() != self.thread:
            return read(*args, **kwargs)
        self._waiting, started = True, perf_counter()
        try:
            return read(*args, **kwargs)
        finally:
            self._waiting = False
            self._waited += perf_counter() - started

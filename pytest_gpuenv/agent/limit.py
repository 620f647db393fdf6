"""Ends a script once it has made the steps that were asked for."""

import os
import threading
from time import time

from .agent import Agent


class StepLimit:
    """Acts as the next step begins, so that a checkpoint after the last one is still written."""

    def __init__(self, agent: Agent, steps: int) -> None:
        self._agent, self._steps = agent, steps
        self._reached = agent.folder / "limit"  # so that a sweep's next process does not begin

    def __call__(self, steps: int) -> None:
        if steps < self._steps and (steps or not self._reached.exists()):
            return
        self._reached.touch()
        swallowed = self._agent.at_limit is not None
        self._agent.at_limit = self._agent.at_limit or time()
        self._agent.beat()
        if swallowed or threading.current_thread() is not threading.main_thread():
            os._exit(0)
        raise SystemExit(0)  # so that `finally`, `with` and `atexit` do their work

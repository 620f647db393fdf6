"""Decides whether a supervised process is still getting somewhere."""

import time
from typing import Dict, Optional

from ..diagnose import activity
from ..diagnose.faults import BUSY
from ..findings.frames import Frame, Stack, user_location
from .channel import Message
from .tree import Tree, Usage

_SAMPLE_SECONDS = 0.25
# Less than this is a loop that polls a file, not one that loads data.
_READING_BYTES_A_SECOND = 64 * 1024
_FROZEN_SECONDS = 1.0


class Progress:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.usage = Usage()
        self.threads: Dict[str, Stack] = {}
        self._beat_at: Optional[float] = None
        self._advanced_at = self._sampled_at = time.monotonic()

    @property
    def silence(self) -> float:
        """Seconds since the last progress."""
        return time.monotonic() - self._advanced_at

    @property
    def frozen(self) -> bool:
        """The heartbeat cannot run, because native code holds the GIL."""
        return self._beat_at is not None and time.monotonic() - self._beat_at > _FROZEN_SECONDS

    @property
    def main_stack(self) -> Stack:
        return next(iter(self.threads.values()), [])

    def advance(self) -> None:
        self._advanced_at = self._sampled_at = time.monotonic()
        self.usage = Usage()
        self.tree.restart()

    def beat(self, message: Message) -> None:
        """A beat carries stacks only if nothing was computed or imported since the last."""
        self._beat_at = time.monotonic()
        threads = message["threads"] or {}
        self.threads = {name: [Frame(*frame) for frame in stack] for name, stack in threads.items()}
        if not threads:
            self.advance()

    def look(self) -> None:
        """Look from outside for the progress that the process cannot report itself."""
        if self._beat_at is None:  # The interpreter is still starting.
            self.advance()
        elif time.monotonic() - self._sampled_at >= _SAMPLE_SECONDS:
            self._sampled_at = time.monotonic()
            usage = self.tree.sample()
            if usage:
                # A single sample is too coarse: the kernel counts CPU time in hundredths.
                self.usage = usage._replace(cpu=(usage.cpu + (self.usage.cpu or usage.cpu)) / 2)
                if self._works_unseen(usage):
                    self._advanced_at = self._sampled_at

    def long_work(self, stack: Stack) -> Optional[str]:
        """The name of the slow but healthy work that a silent process is at, if any."""
        if self.usage.cpu < BUSY:
            return None
        if activity.imports_a_library(stack):
            return "importing a library"
        # A graph's first run also looks like compiling when it waits for a feeder that spins.
        feeder_runs = any(map(user_location, list(self.threads.values())[1:]))
        return "compiling" if activity.compiles(stack) and not feeder_runs else None

    def _works_unseen(self, usage: Usage) -> bool:
        if usage.read + usage.children_read >= _READING_BYTES_A_SECOND:
            return True
        return usage.children_cpu >= BUSY and not activity.waits_for_input(self.main_stack)

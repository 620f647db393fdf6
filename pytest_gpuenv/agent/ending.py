"""Ends this process the way Python ends by itself, at the limit on steps or on request."""

import atexit
import contextlib
import os
import signal
import sys
import threading
from pathlib import Path
from time import time
from types import FrameType
from typing import Any, Callable, NoReturn, Optional

from ..diagnose import activity
from ..findings.frames import stack_of
from ..supervise.stacks import STOP_SIGNAL
from ..watch.recorder import Recorder

#: What keeps a process at its limit from exiting: threads that wait on a queue, or other helpers.
QUEUES, HELPERS = "queues", "helpers"


class Ending:
    def __init__(self, folder: Path, recorder: Recorder) -> None:
        self._recorder = recorder
        self._limit_file = folder / "limit"  # so that a sweep's next process does not begin
        self.reset()

    def reset(self) -> None:
        self.at_limit: Optional[float] = None  # when it reached the limit on steps
        self.requested = False
        #: pytest takes SystemExit for one test's failure, so its worker needs another exception.
        self.exception: BaseException = SystemExit(128 + signal.SIGTERM)
        self._in_handler = self._is_exiting = self._relayed = False
        self._stopped_threads = threading.local()

    def attach(self) -> None:
        if STOP_SIGNAL:
            signal.signal(STOP_SIGNAL, self._on_request)
        self._recorder.wrap_if_there("threading:_shutdown", self._join_threads)

    def limit_steps(self, most: int) -> None:
        """Act as the next step begins, so that a checkpoint after the last one is still written."""

        def before_step(steps: int) -> None:
            if steps >= most or (not steps and self._limit_file.exists()):
                self._stop_at_limit()

        self._recorder.gate = before_step

    def held_by(self) -> Optional[str]:
        """QUEUES or HELPERS, if the process has reached its limit and waits for them."""
        if self.at_limit is None:
            return None
        frames, main = sys._current_frames(), threading.main_thread()
        stack = stack_of(frames.get(main.ident or 0))
        if not (activity.waits_for_a_helper(stack) or activity.is_exiting(stack)):
            return None
        others = [t for t in threading.enumerate() if not t.daemon and t is not main]
        stacks = [stack_of(frames.get(thread.ident or 0)) for thread in others]
        on_queues = stacks and all(map(activity.blocks_on_a_queue, stacks))
        return QUEUES if on_queues and activity.joins_a_thread(stack) else HELPERS

    def _stop_at_limit(self) -> NoReturn:
        with contextlib.suppress(OSError):  # The run is over, and this process was detached.
            self._limit_file.touch()
        is_first, self.at_limit = self.at_limit is None, self.at_limit or time()
        if self._recorder.recording:
            self._recorder.recording.cut_short = True
        self._recorder.publish()
        main = threading.main_thread()
        if getattr(self._stopped_threads, "this", False):  # It caught the exception, and went on.
            if threading.current_thread() is main:
                _exit_from_here()
            _wait_for_ever()
        self._stopped_threads.this = True
        if threading.current_thread() is not main and is_first and STOP_SIGNAL:
            self._relayed = True  # The main thread must not go on as if training were complete.
            signal.pthread_kill(main.ident or 0, STOP_SIGNAL)
        raise SystemExit(0)  # so that `finally`, `with` and `atexit` do their work

    def _on_request(self, _: int, frame: Optional[FrameType]) -> None:
        """The supervisor asks once, and again when half of the time to end is up."""
        stack = stack_of(frame)
        if self._relayed:
            self._relayed = False
            if not self._is_exiting:
                raise SystemExit(0)
            return
        is_first, self.requested = not self.requested, True
        if self._in_handler:
            return
        if is_first and callable(signal.getsignal(signal.SIGTERM)) and not self._run_is_at_limit():
            self._call_sigterm_handler()
        elif self._is_exiting or activity.is_exiting(stack) or _is_unwinding() or self.at_limit:
            if activity.joins_a_thread(stack) and (self.at_limit or not is_first):
                raise SystemExit(0)
        else:
            signal.signal(signal.SIGTERM, lambda *_: None)  # A launcher may pass one on as well.
            raise self.exception

    def _run_is_at_limit(self) -> bool:
        return self._limit_file.exists()

    def _call_sigterm_handler(self) -> None:
        """By a real signal, which is the only way to reach a handler of asyncio's."""
        self._in_handler = True
        try:
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        finally:
            self._in_handler = False

    def _join_threads(self, original: Callable[[], Any]) -> None:
        self._is_exiting = True
        with contextlib.suppress(
            SystemExit
        ):  # Python would print it, and go on to `atexit` likewise.
            original()


def _is_unwinding() -> bool:
    """Whether the main thread is in a `finally` block, on its way out."""
    error = sys.exc_info()[1]
    while isinstance(error, Exception):
        error = error.__context__
    return error is not None


def _exit_from_here() -> NoReturn:
    """Do what Python does as it exits, for code that lets no exception through."""
    with contextlib.suppress(BaseException):
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    os._exit(0)


def _wait_for_ever() -> None:
    import queue

    queue.Queue().get()

"""Sees losses and updates. Traced code runs no Python, so each sends a callback to the host."""

import collections
import functools
import operator
import sys
import threading
from typing import Any, Callable, Counter, Iterator, Optional

import jax
import numpy as np

from ...findings.finding import Location
from ...findings.frames import caller_location
from ...watch.recorder import Recorder
from ...watch.recording import DISCARDED, TRAINING, Recording
from ...watch.weights import Fingerprint, Weight
from . import private, probes
from .trees import device_of_array

# Two steps from the same weights may be a warm-up, or a comparison.
_REPEATS_TO_TELL = 3


class TrainingWatcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._knows_an_optimizer = False
        self._differentiating = threading.local()
        self._lock = threading.Lock()  # Each device calls back from a thread of its own.
        self._recording: Optional[Recording] = None
        self._losses = self._parts_of_a_step = 0
        self._weights = self._changes = 0
        self._finite = True
        self._starts: Counter[float] = collections.Counter()  # of updates, by checksum

    def attach(self) -> None:
        self._recorder.wrap(jax, "value_and_grad", self._value_and_grad)
        self._recorder.wrap(*private.differentiation(), self._value_and_grad)
        self._recorder.barriers.append(jax.effects_barrier)

    def watch_optax(self) -> None:
        self.expect_updates()
        self._recorder.wrap(sys.modules["optax"], "apply_updates", self._apply_updates)

    def watch_keras(self) -> None:
        keras = sys.modules["keras"]
        if keras.backend.backend() == "jax":
            self.expect_updates()
            self._recorder.wrap(keras.optimizers.Optimizer, "stateless_apply", self._keras_apply)

    def add_updates(self, params: Any, updates: Any) -> Any:
        """A watched update, for the built-in checks."""
        add = functools.partial(jax.tree_util.tree_map, operator.add)
        return self._apply_updates(add, params, updates)

    def expect_updates(self) -> None:
        """Until then no loss is fetched, so that a sampler's gradients cost nothing."""
        self._knows_an_optimizer = True

    def before_step(self, device: str) -> None:
        """In the user's thread, before a computation that holds an update."""
        if self._recorder.gate:
            jax.effects_barrier()
        with self._recorder.guard(TRAINING):
            self._recorder.before_step(self, lambda: self._as_weights(device), device)

    # While the user's code is traced, or runs eagerly

    def _value_and_grad(self, original: Any, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        function = original(*args, **kwargs)

        @functools.wraps(function)
        def value_and_grad(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            nested = getattr(self._differentiating, "now", False)  # as for a gradient penalty
            self._differentiating.now = True
            try:
                value, gradients = function(*args, **kwargs)
            finally:
                self._differentiating.now = nested
            self._recorder.gradients()
            if self._knows_an_optimizer and not nested:
                self._send_loss(value[0] if isinstance(value, tuple) else value)
            return value, gradients

        return value_and_grad

    def _send_loss(self, loss: Any) -> None:
        with self._recorder.guard(TRAINING):
            probes.send(functools.partial(self._loss, caller_location()), loss.real)

    def _apply_updates(self, original: Any, params: Any, updates: Any) -> Any:
        __tracebackhide__ = True
        updated = original(params, updates)
        self._send_step(params, updated)
        return updated

    def _keras_apply(
        self,
        original: Any,
        optimizer: Any,
        optimizer_variables: Any,
        grads: Any,
        trainable_variables: Any,
    ) -> Any:
        __tracebackhide__ = True
        result = original(optimizer, optimizer_variables, grads, trainable_variables)
        self._send_step(trainable_variables, result[0])
        return result

    def _send_step(self, before: Any, after: Any) -> None:
        with self._recorder.guard(TRAINING):
            old, new = jax.tree_util.tree_leaves(before), jax.tree_util.tree_leaves(after)
            self._weights = len(new)
            flags = probes.compare_weights(old, new)
            if not isinstance(flags, jax.core.Tracer):
                self.before_step(device_of_array(flags))
            probes.send(functools.partial(self._step, caller_location()), flags)

    # When the computation has got there, in any thread

    def _loss(self, location: Optional[Location], value: Any, copies: int) -> None:
        with self._lock, self._recorder.guard(TRAINING):
            self._recorder.gradients()
            recording = self._current_recording()
            if recording:
                self._losses += 1
                # The callback of this very step may have come first.
                step = min(-(-self._losses // copies), recording.optimizer_steps + 1)
                self._recorder.loss_of_step(float(np.asarray(value)), step, location)

    def _step(self, location: Optional[Location], flags: Any, copies: int) -> None:
        with self._lock, self._recorder.guard(TRAINING):
            changed, broken, start = np.asarray(flags)
            self._changes += bool(changed)
            self._finite = not broken
            recording = self._current_recording()
            if recording:
                recording.step_location = recording.step_location or location
                if changed:
                    self._look_for_discarding(recording, float(start), copies)
            steps, self._parts_of_a_step = divmod(self._parts_of_a_step + 1, copies)
            self._recorder.step(min(steps, 1))

    def _look_for_discarding(self, recording: Recording, start: float, copies: int) -> None:
        """An update changes nothing in place, so code can make every step and keep none."""
        if len(self._starts) < 2:
            self._starts[start] += 1
        repeated = len(self._starts) == 1 and self._starts[start] >= _REPEATS_TO_TELL * copies
        recording.why_idle = DISCARDED if repeated else None

    def _current_recording(self) -> Optional[Recording]:
        if self._recording is not self._recorder.recording:
            self._recording = self._recorder.recording
            self._losses = self._parts_of_a_step = 0
            self._starts.clear()
        return self._recording

    def _as_weights(self, device: str) -> Iterator[Weight]:
        """The weights are compared on their device, so the count of changes is their checksum."""
        self._finite = True
        for _ in range(self._weights):
            yield Weight("a parameter", device, lambda: Fingerprint(self._changes, self._finite))

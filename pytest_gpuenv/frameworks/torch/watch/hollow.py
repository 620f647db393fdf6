"""Reports the optimizer steps of a hollow run, and reads none of its losses, weights or gradients.

A peak shows only once every optimizer has made its state, and has stepped again. So optimizers that
share a backward pass make one step together, and the limit on steps waits for one that rarely does.
It also waits after a caught out-of-memory error, so that a search for a batch size can end.
"""

import collections
import sys
import weakref
from typing import Any, Callable, Counter, Iterable, Iterator, MutableMapping, Optional, Set

import torch

from pytest_gpuenv.core.finding import Location
from pytest_gpuenv.core.frames import caller_location
from pytest_gpuenv.watch.memory import STEPS_TO_PEAK, AwaitedOptimizer, HollowTraining
from pytest_gpuenv.watch.recorder import Recorder
from pytest_gpuenv.watch.recording import TRAINING, Recording

from . import private
from .peak import errors_of_memory
from .scalers import parameters_of
from .steps import around_steps, watch_backward
from .tensors import device_of

__tracebackhide__ = True
# Enough for two rounds of a GAN whose critic makes five steps for each of the generator's.
_MOST_STEPS_AWAITED = 16


class HollowWatcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._made_at: MutableMapping[Any, Optional[Location]] = weakref.WeakKeyDictionary()
        self._steps_of_weights: Counter[int] = collections.Counter()  # by id
        self._in_latest_step: Set[int] = set()  # the ids of optimizers
        self._stepped_weights: Set[int] = set()  # the ids of those in the latest step
        self._has_new_gradients = True
        self._is_counted = False
        self._errors_before_fresh_start = 0

    def attach(self) -> None:
        around_steps(self._recorder, self._before_step, self._after_step)
        watch_backward(self._recorder, self._note_backward, self._note_backward)
        self._recorder.wrap(torch.optim.Optimizer, "__init__", self._made)
        self._recorder.wrap(torch.utils.data.DataLoader, "__init__", self._start_afresh)

    def watch_keras(self) -> None:
        keras = sys.modules["keras"]
        if keras.backend.backend() == "torch":
            apply = private.never_compile(self._keras_apply)
            self._recorder.wrap(keras.optimizers.Optimizer, "apply", apply)

    def _keras_apply(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        self._before_step(optimizer)
        result = original(optimizer, *args, **kwargs)
        with self._recorder.guard(TRAINING):
            self._count(optimizer, [v.value for v in private.keras_trained_variables(optimizer)])
        return result

    def _made(self, original: Callable[..., None], optimizer: Any, *args: Any, **kw: Any) -> None:
        self._start_afresh(original, optimizer, *args, **kw)
        with self._recorder.guard(TRAINING):
            self._made_at[optimizer] = caller_location()

    def _start_afresh(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """A new optimizer or loader tells a search for a batch size from a loop that skips some."""
        original(*args, **kwargs)
        with self._recorder.guard(TRAINING):
            self._errors_before_fresh_start = errors_of_memory()

    def _note_backward(self, *_: Any, **__: Any) -> None:
        self._recorder.gradients()
        self._has_new_gradients = True

    def _begins_a_step(self, optimizer: Any) -> bool:
        return self._has_new_gradients or id(optimizer) in self._in_latest_step

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        recording, self._is_counted = self._recorder.recording, False
        with self._recorder.guard(TRAINING):
            if recording and self._begins_a_step(optimizer):
                awaited = recording.hollow.awaited_optimizers = list(self._awaited())
                should_wait = awaited or errors_of_memory()
                if not (should_wait and 0 < recording.steps < _MOST_STEPS_AWAITED):
                    self._recorder.about_to_step()

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        with self._recorder.guard(TRAINING):
            self._count(optimizer, parameters_of(optimizer))

    def _count(self, optimizer: Any, weights: Iterable[Any]) -> None:
        # An optimizer that calls super().step(), or wraps another, fires the hooks twice.
        if not self._is_counted and self._begins_a_step(optimizer):
            self._in_latest_step, self._stepped_weights = set(), set()
            self._has_new_gradients = False
            self._recorder.step()
        self._is_counted = True
        self._in_latest_step.add(id(optimizer))
        recording = self._recorder.recording
        if recording:
            self._count_weights(weights, recording)
            self._count_errors(recording.hollow)
            recording.hollow.awaited_optimizers = list(self._awaited())

    def _count_errors(self, training: HollowTraining) -> None:
        training.errors_before_last_step = errors_of_memory()
        if training.errors_before_last_step > self._errors_before_fresh_start:
            training.stepped_past_an_error = True

    def _count_weights(self, weights: Iterable[Any], recording: Recording) -> None:
        recording.may_offload = True
        for weight in (each for each in weights if id(each) not in self._stepped_weights):
            if id(weight) not in self._steps_of_weights and weight.requires_grad:
                recording.weights.devices[device_of(weight)] += 1
                recording.hollow.trained_bytes += weight.numel() * weight.element_size()
            self._stepped_weights.add(id(weight))
            self._steps_of_weights[id(weight)] += 1

    def _awaited(self) -> Iterator[AwaitedOptimizer]:
        for optimizer, location in list(self._made_at.items()):
            trainable = (each for each in parameters_of(optimizer) if each.requires_grad)
            counts = [self._steps_of_weights[id(weight)] for weight in trainable]
            if counts and min(counts) < STEPS_TO_PEAK:
                yield AwaitedOptimizer(location, min(counts))

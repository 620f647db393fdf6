"""Sees thinc's optimizer and matrix products, and the losses that a spaCy pipeline reports."""

import sys
from typing import Any, Dict, List, Set

from thinc.api import CupyOps, Model, NumpyOps, Optimizer

from ...findings.frames import caller_location
from ...watch.recorder import Recorder
from ...watch.recording import PLACEMENT, TRAINING
from ...watch.weights import Weight
from .arrays import current_gpu, device_of, read, sparse_layers, upper_layers

_HEAVY = ("gemm", "lstm_forward_training", "lstm_forward_inference")


class _Round:
    """An optimizer is called once for each parameter. A step begins when one comes up again."""

    def __init__(self) -> None:
        self.keys: Set[Any] = set()
        self.latest: Dict[Any, Any] = {}  # each parameter's array


class TrainingWatcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # By id, since an optimizer can be neither weakly referenced nor given an attribute.
        self._rounds: Dict[int, _Round] = {}
        self._recording: Any = None
        self._excused: Set[int] = set()  # the layers whose weights count as on the GPU
        self._excused_ops: List[Any] = []  # the backends whose products are not counted

    def attach(self) -> None:
        recorder = self._recorder
        with recorder.attaching(TRAINING):
            recorder.wrap(Optimizer, "__call__", self._optimize)
            recorder.wrap(Model, "predict", self._predict)
        with recorder.attaching(PLACEMENT):
            recorder.wrap(Model, "begin_update", self._begin_update)
            recorder.wrap(Model, "finish_update", self._finish_update)
            for ops in NumpyOps, CupyOps:
                for name in _HEAVY:
                    recorder.wrap(ops, name, self._heavy)

    def watch_pipelines(self) -> None:
        self._recorder.wrap(sys.modules["spacy.language"].Language, "update", self._update)

    def _heavy(self, original: Any, ops: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = original(ops, *args, **kwargs)
        with self._recorder.guard(PLACEMENT):
            output = result[0] if isinstance(result, tuple) else result
            if ops not in self._excused_ops:
                self._recorder.operation(original.__name__, device_of(output))
        return result

    def _begin_update(self, original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with self._recorder.guard(PLACEMENT):
            self._excused_ops = [layer.ops for layer in upper_layers(model)] or self._excused_ops
        return original(model, *args, **kwargs)

    def _finish_update(self, original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        """Some layers stay on the CPU whatever the user does, so that is no fallback."""
        __tracebackhide__ = True
        with self._recorder.guard(PLACEMENT):
            sparse = sparse_layers(model)
            self._excused = {layer.id for layer in sparse + upper_layers(model)}
            if sparse:
                self._recorder.operation("sparse_linear", current_gpu())
        return original(model, *args, **kwargs)

    def _predict(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        self._recorder.computed()
        return original(*args, **kwargs)

    def _optimize(
        self, original: Any, optimizer: Any, key: Any, weights: Any, *args: Any, **kwargs: Any
    ) -> Any:
        __tracebackhide__ = True
        current = self._round_of(optimizer)
        with self._recorder.guard(TRAINING):
            self._enter(current, key, weights)
        result = original(optimizer, key, weights, *args, **kwargs)
        current.latest[key] = result[0]
        return result

    def _enter(self, current: _Round, key: Any, weights: Any) -> None:
        recorder, latest = self._recorder, current.latest
        latest[key] = weights
        if key in current.keys or not current.keys:
            recorder.about_to_step()
            current.keys.clear()
            recorder.step()
        current.keys.add(key)
        if recorder.recording:
            excused = isinstance(key, tuple) and key[0] in self._excused
            device = current_gpu() if excused else device_of(weights)
            weight = Weight(f"the parameter {key!r}", device, lambda: read(latest[key]))
            recorder.recording.weights.add(current, key, lambda: [weight])

    def _round_of(self, optimizer: Any) -> _Round:
        if self._recording is not self._recorder.recording:
            self._recording, self._rounds = self._recorder.recording, {}
        return self._rounds.setdefault(id(optimizer), _Round())

    def _update(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """The losses add up in a dictionary that the caller may pass in again."""
        __tracebackhide__ = True
        recorder = self._recorder
        step = recorder.recording.optimizer_steps + 1 if recorder.recording else 0
        before = 0.0
        with recorder.guard(TRAINING):
            before = _total(kwargs.get("losses") or {})
        losses = original(*args, **kwargs)
        with recorder.guard(TRAINING):
            if losses:
                recorder.gradients()
                recorder.loss_of_step(_total(losses) - before, step, caller_location())
        return losses


def _total(losses: Dict[str, Any]) -> float:
    return sum(map(float, losses.values()))

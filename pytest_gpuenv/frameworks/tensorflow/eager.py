"""Watches gradient tapes, optimizers and operations, run eagerly or traced into a function."""

import functools
import sys
from typing import Any, Callable, List, Set

import tensorflow as tf

from ...compat.cudnn import release
from ...watch.recorder import Recorder
from ...watch.recording import PLACEMENT, TRAINING
from . import private
from .functions import FunctionWatcher
from .names import RELEASE, short_device, v1
from .placement import heavy_name
from .variables import eager_weight


def watch_eager_code(recorder: Recorder) -> Callable[[str], None]:
    """Returns the function to call with the name of a Keras package, once that is imported."""
    functions = FunctionWatcher(recorder)
    watcher = _EagerWatcher(recorder, functions)
    with recorder.attaching(TRAINING, PLACEMENT):
        functions.attach()
    with recorder.attaching(TRAINING):
        recorder.wrap(tf.GradientTape, "gradient", watcher.gradient)
        recorder.wrap(v1.train.Optimizer, "apply_gradients", watcher.apply_gradients)
        if RELEASE < (2, 6):  # Keras is still a part of TensorFlow.
            watcher.watch_keras2(tf.compat.v2.keras)
    if RELEASE >= (2, 1):
        with recorder.attaching(PLACEMENT):
            recorder.on_close(private.add_operation_callback(watcher.operation))
    return watcher.watch_keras


class _EagerWatcher:
    def __init__(self, recorder: Recorder, functions: FunctionWatcher) -> None:
        self._recorder = recorder
        self._functions = functions
        self._watched_classes: Set[type] = set()

    def watch_keras(self, package: str) -> None:
        keras = sys.modules[package]
        if RELEASE < (2, 6):  # standalone Keras 2, whose optimizers only build graphs
            return
        if release(keras.__version__) < (3,):
            self.watch_keras2(keras if package == "tf_keras" else tf.keras)
        elif keras.backend.backend() == "tensorflow":
            self._recorder.wrap(keras.optimizers.Optimizer, "apply", self.apply)

    def watch_keras2(self, keras: Any) -> None:
        """It has up to three families of optimizer, some of which share their method."""
        families = [getattr(keras.optimizers, name, None) for name in ("legacy", "experimental")]
        for family in filter(None, [keras.optimizers, *families]):
            bases = getattr(family, "Optimizer", object).__mro__
            owner = next((base for base in bases if "apply_gradients" in vars(base)), None)
            if owner and owner not in self._watched_classes:
                self._watched_classes.add(owner)
                self._recorder.wrap(owner, "apply_gradients", self.apply_gradients)

    def operation(
        self, kind: Any, inputs: Any, attrs: Any, outputs: Any, *_: Any, **more: Any
    ) -> None:
        if more.get("graph") is None:
            self._recorder.computed()
            name = isinstance(kind, str) and not kind.startswith("__") and heavy_name(kind)
            if name:
                with self._recorder.guard(PLACEMENT):
                    self._recorder.operation(name, short_device(outputs[0].device))

    def gradient(
        self, original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        __tracebackhide__ = True
        gradients = original(tape, target, sources, *args, **kwargs)
        with self._recorder.guard(TRAINING):
            # A gradient for an input, as in a gradient penalty, is not that of the loss.
            for_weights = any(hasattr(source, "assign") for source in private.flatten(sources))
            loss = target if for_weights and tf.is_tensor(target) else None
            if not tf.executing_eagerly():
                self._functions.traced_gradient(loss)
            else:
                self._recorder.gradients()
                if loss is not None:
                    self._recorder.loss(loss.numpy().mean())
        return gradients

    def apply_gradients(
        self, original: Any, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
    ) -> Any:
        __tracebackhide__ = True
        pairs = list(grads_and_vars)
        step = functools.partial(original, optimizer, pairs, *args, **kwargs)
        return self._step(optimizer, lambda: [variable for _, variable in pairs], step)

    def apply(
        self, original: Any, optimizer: Any, grads: Any, trainable_variables: Any = None
    ) -> Any:
        __tracebackhide__ = True
        given = None if trainable_variables is None else list(trainable_variables)
        step = functools.partial(original, optimizer, grads, given)
        return self._step(
            optimizer, lambda: given or private.keras3_trained_variables(optimizer), step
        )

    def _step(self, optimizer: Any, variables: Callable[[], List[Any]], step: Any) -> Any:
        __tracebackhide__ = True
        recorder = self._recorder
        if not tf.executing_eagerly():
            with recorder.guard(TRAINING):
                self._functions.traced_step(optimizer, variables())
            return step()
        with recorder.guard(TRAINING):
            recorder.before_step(optimizer, lambda: map(eager_weight, variables()))
        result = step()
        with recorder.guard(TRAINING):
            recorder.step()
        return result

"""Sees optimizer steps, their weights, and the loss that `backward` starts from."""

import sys
import weakref
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ...watch.recorder import Recorder
from ...watch.recording import NO_GRADIENTS, NO_RATE, TRAINING
from ...watch.weights import Weight
from . import private
from .tensors import as_weight


class TrainingWatcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._step_counted = False
        self._scaled: Optional[Tuple[Callable[[], Any], Any]] = None

    def attach(self) -> None:
        recorder = self._recorder
        before = register_optimizer_step_pre_hook(private.uncompiled(self._before_step))
        after = register_optimizer_step_post_hook(private.uncompiled(self._after_step))
        recorder.on_close(before.remove)
        recorder.on_close(after.remove)
        note_backward = private.uncompiled(self._note_backward)

        def backward(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            note_backward(*args, **kwargs)
            return original(*args, **kwargs)

        recorder.wrap(torch.autograd, "backward", backward)
        recorder.wrap(torch.autograd, "grad", self._grad)
        for name in "backward", "grad":
            wrapped = getattr(torch.autograd, name)
            recorder.on_close(private.register_with_torchscript(wrapped, f"aten::{name}"))
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        recorder.wrap(scaler, "scale", private.uncompiled(self._scale))
        recorder.wrap(scaler, "step", self._scaled_step)

    def watch_keras(self) -> None:
        """Its optimizers are not those of torch.optim."""
        keras = sys.modules["keras"]
        if keras.backend.backend() == "torch":
            apply = private.uncompiled(self._keras_apply)
            self._recorder.wrap(keras.optimizers.Optimizer, "apply", apply)

    def _keras_apply(
        self, original: Any, optimizer: Any, grads: Any, trainable_variables: Any = None
    ) -> Any:
        __tracebackhide__ = True
        given = None if trainable_variables is None else list(trainable_variables)
        with self._recorder.guard(TRAINING):
            variables = given or private.keras_trained_variables(optimizer)
            weights = (as_weight(variable.path, variable.value) for variable in variables)
            # One optimizer may be applied to several sets of variables.
            self._recorder.before_step(optimizer, lambda: weights, tuple(map(id, variables)))
        result = original(optimizer, grads, given)
        with self._recorder.guard(TRAINING):
            self._recorder.step()
        return result

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        self._step_counted = False
        with self._recorder.guard(TRAINING):
            _refuse_graph_capture()
            self._recorder.before_step(
                optimizer, lambda: _weights(optimizer), len(optimizer.param_groups)
            )

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        # An optimizer that calls super().step(), or wraps another, fires the hooks twice.
        if not self._step_counted:
            self._step_counted = True
            with self._recorder.guard(TRAINING):
                _refuse_graph_capture()
                self._recorder.step()
                recording = self._recorder.recording
                if recording and not recording.weights.changed:
                    recording.why_idle = _why_idle(optimizer.param_groups)

    def _note_backward(self, tensors: Any, grad_tensors: Any = None, *_: Any, **__: Any) -> None:
        self._recorder.gradients()
        with self._recorder.guard(TRAINING):
            if grad_tensors is None and torch.is_tensor(tensors) and tensors.numel() == 1:
                loss = self._scaled[1] if self._scaled and self._scaled[0]() is tensors else tensors
                if not (loss.is_meta or private.is_traced(loss)):
                    _refuse_graph_capture()
                    self._recorder.loss(_to_read_later(loss))

    def _grad(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        self._recorder.gradients()
        return original(*args, **kwargs)

    def _scale(self, original: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        """Remember the true loss behind one that a GradScaler has scaled."""
        scaled = original(scaler, outputs)
        if torch.is_tensor(scaled):
            self._scaled = weakref.ref(scaled), outputs.detach()
        return scaled

    def _scaled_step(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        self._step_counted = False
        result = original(*args, **kwargs)
        if not self._step_counted:
            self._recorder.skipped_step()
        return result


def _to_read_later(loss: Any) -> Any:
    """A copy, since the user may add to it in place. On the CPU, reading it costs no wait."""
    return float(loss.item()) if loss.is_cpu else loss.detach().clone()


def _refuse_graph_capture() -> None:
    """Reading a value would spoil the capture, and the replays run no Python."""
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("the training step is captured in a CUDA graph")


def _why_idle(groups: List[Dict[str, Any]]) -> Optional[str]:
    if all(parameter.grad is None for group in groups for parameter in group["params"]):
        return NO_GRADIENTS
    rates = [group.get("lr") for group in groups]  # One that is a tensor could make the GPU wait.
    return NO_RATE if all(isinstance(rate, (int, float)) and not rate for rate in rates) else None


def _weights(optimizer: Any) -> Iterator[Weight]:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for index, parameter in enumerate(parameters):
        yield as_weight(f"parameter {index} of {type(optimizer).__name__}", parameter)

"""Reading variables: eager ones directly, those of a graph through its session."""

from typing import Any, List, Optional

import tensorflow as tf

from ...watch.outputs import NamedFingerprints
from ...watch.recorder import Recorder
from ...watch.weights import Fingerprint, Weight
from ..arrays import fingerprint
from . import private
from .names import short_device, v1


def before_step(recorder: Recorder, optimizer: Any, variables: List[Any]) -> None:
    """One optimizer may be applied to several sets of variables."""
    recorder.before_step(
        optimizer, lambda: map(_eager_weight, variables), tuple(map(id, variables))
    )


def _eager_weight(variable: Any) -> Weight:
    name = getattr(variable, "path", variable.name)
    if hasattr(variable, "path"):  # Keras 3 wraps TensorFlow's variable.
        variable = variable.value
    variable = getattr(variable, "values", [variable])[0]  # one replica of a mirrored variable

    def read() -> Fingerprint:
        with tf.init_scope():  # eager, even where the test left a graph as the default
            return fingerprint(variable.numpy())

    return Weight(name, short_device(variable.device), read)


def readable(variable_op: Any) -> Optional[Any]:
    """A tensor with the variable's value. It must exist already: the graph may be final."""
    if variable_op.type != "VarHandleOp":
        return variable_op.outputs[0]
    graph = variable_op.graph
    for reader in variable_op.outputs[0].consumers():
        if reader.type == "ReadVariableOp" and not reader.control_inputs:
            return reader.outputs[0] if graph.is_fetchable(reader) else None
    return None


def model_fingerprints(model: Any) -> Optional[NamedFingerprints]:
    """Of a Keras model, a `tf.Module`, or a session's global variables."""
    if isinstance(model, private.base_session()):
        variables = model.graph.get_collection(v1.GraphKeys.GLOBAL_VARIABLES)
        values = model.run(variables)
    elif hasattr(model, "get_weights"):
        variables, values = model.weights, model.get_weights()
    elif hasattr(tf, "Module") and isinstance(model, tf.Module):
        variables = model.variables
        values = [variable.numpy() for variable in variables]
    else:
        return None
    names = [getattr(variable, "path", variable.name) for variable in variables]
    return [(name, fingerprint(value)) for name, value in zip(names, values)]

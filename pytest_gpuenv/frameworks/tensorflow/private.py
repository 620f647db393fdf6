"""Every private name of TensorFlow that the adapter uses. Each is looked up when it is called."""

import contextlib
import importlib
from typing import Any, Callable, Iterator, List, Tuple

import tensorflow as tf

from .names import RELEASE, v1

# An object, and the name of a function on it.
Target = Tuple[Any, str]


def _module(name: str) -> Any:
    return importlib.import_module(f"tensorflow.python.{name}")


def base_session() -> Any:
    """The class behind Session and InteractiveSession."""
    return _module("client.session").BaseSession


def is_closed(session: Any) -> bool:
    return session._closed


def callable_factory() -> Target:
    """What Keras runs its graphs through, from TensorFlow 1.8 on."""
    return base_session(), "_make_callable_from_options"


def gradient_seeding() -> Target:
    """`(grad_ys, ys, ...)`: every spelling of `tf.gradients` passes through it."""
    module = "ops.gradients_util" if RELEASE >= (1, 14) else "ops.gradients_impl"
    return _module(module), "_DefaultGradYs"


def function_call() -> Target:
    """Every call of a `tf.function`, eager or inside another graph, ends here."""
    module = (
        "eager.polymorphic_function.concrete_function" if RELEASE >= (2, 14) else "eager.function"
    )
    return _module(module).ConcreteFunction, "_call_flat"


def must_compile(function: Any) -> bool:
    attributes = function.function_def.attr
    return "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b


def requested_device() -> str:
    return _module("eager.context").context().device_name


def add_operation_callback(callback: Callable[..., None]) -> None:
    _module("framework.op_callbacks").add_op_callback(callback)


def remove_operation_callback(callback: Callable[..., None]) -> bool:
    """Whether it was there. Callbacks belong to one thread and one context."""
    with contextlib.suppress(KeyError):
        _module("framework.op_callbacks").remove_op_callback(callback)
        return True
    return False


def start_collecting_graphs() -> None:
    context = _module("eager.context")
    context.enable_run_metadata()
    context.export_run_metadata()  # Drop the graphs of what ran before.


def collected_partition_graphs() -> List[Any]:
    """The placed graphs of the functions that ran for the first time since the start."""
    context = _module("eager.context")
    metadata = context.export_run_metadata()
    context.disable_run_metadata()
    return [graph for function in metadata.function_graphs for graph in function.partition_graphs]


def graphs_being_traced() -> Iterator[Any]:
    """The current function's graph, and those of the functions, loops and branches around it."""
    graph = v1.get_default_graph()
    while getattr(graph, "building_function", False) and hasattr(graph, "outer_graph"):
        yield graph
        graph = graph.outer_graph


def is_loop_body(graph: Any) -> bool:
    return type(graph).__name__ == "WhileBodyFuncGraph"


def keras3_trained_variables(optimizer: Any) -> List[Any]:
    return optimizer._trainable_variables


def is_optional(value: Any) -> bool:
    return RELEASE >= (2, 3) and isinstance(value, tf.experimental.Optional)

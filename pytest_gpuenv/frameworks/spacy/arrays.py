"""Reading thinc's arrays, which are NumPy's on the CPU and CuPy's on a GPU."""

from typing import Any, Optional, Set

from thinc.api import Model, get_current_ops

from ...watch.outputs import NamedFingerprints
from ...watch.weights import Fingerprint
from ..arrays import fingerprint


def device_of(array: Any) -> str:
    return f"gpu:{array.device.id}" if _is_cupy(array) else "cpu:0"


def current_gpu() -> str:
    return f"gpu:{get_current_ops().xp.cuda.Device().id}"


def standing_in_for_gpu(model: Any) -> Set[int]:
    """The ids of the sparse layers in a GPU model. thinc has them for the CPU alone."""
    if get_current_ops().device_type != "gpu":
        return set()
    wrappers = [node for node in model.walk() if node.name.startswith("with_cpu(")]
    return {
        node.id for wrapper in wrappers for node in wrapper.walk() if node.name == "sparse_linear"
    }


def read(array: Any) -> Fingerprint:
    return fingerprint(array.get() if _is_cupy(array) else array)


def model_fingerprints(model: Any) -> Optional[NamedFingerprints]:
    """Of a thinc model, or of every component of a spaCy pipeline."""
    parts = [
        (name, getattr(part, "model", None)) for name, part in getattr(model, "components", ())
    ]
    return [
        (f"{name}/{node.name}/{parameter}", read(node.get_param(parameter)))
        for name, root in parts or [("model", model)]
        if isinstance(root, Model)
        for node in root.walk()
        for parameter in node.param_names
        if node.has_param(parameter)
    ] or None


def _is_cupy(array: Any) -> bool:
    return type(array).__module__.partition(".")[0] == "cupy"

"""Reading thinc's arrays, which are NumPy's on the CPU and CuPy's on a GPU."""

from typing import Any, Optional

from thinc.api import Model

from ...watch.outputs import NamedFingerprints
from ...watch.weights import Fingerprint
from ..arrays import fingerprint


def device_of(array: Any) -> str:
    return f"gpu:{array.device.id}" if _is_cupy(array) else "cpu:0"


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

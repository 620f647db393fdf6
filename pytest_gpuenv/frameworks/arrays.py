"""Fingerprints of NumPy arrays, and of anything that converts to one."""

from typing import Any

import numpy as np

from ..watch.weights import Fingerprint


def fingerprint(value: Any) -> Fingerprint:
    array = np.asarray(value)
    if array.dtype.kind in "OSU":  # Strings, whose memory holds only addresses.
        return Fingerprint.of(repr(array.tolist()).encode(), finite=True)
    return Fingerprint.of(array.tobytes(), bool(np.isfinite(array).all()))

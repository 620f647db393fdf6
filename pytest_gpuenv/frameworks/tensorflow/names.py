"""Names that differ between TensorFlow's releases."""

import functools
import re

import tensorflow as tf

from ...compat.versions import release

RELEASE = release(tf.__version__)
#: The graph-and-session API.
v1 = getattr(tf.compat, "v1", tf)


@functools.lru_cache(maxsize=None)
def short_device(name: str) -> str:
    """From "/job:localhost/replica:0/task:0/device:XLA_GPU:0" to "gpu:0"."""
    match = re.search(r"([a-z]+):(\d+)$", name.lower())
    return "{}:{}".format(*match.groups()) if match else "unknown"

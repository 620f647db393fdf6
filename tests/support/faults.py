"""Ways in which a test hangs or dies."""

import sys
import textwrap

_AROUND = """
import ctypes, os, subprocess, sys, threading, time
import pytest

pytestmark = pytest.mark.smoke_train(min_steps=0)

def test_before():
    pass

def test_fault():
    os.write(2, b"native last words\\n")
{}

def test_after():
    pass
"""

# The test's body, whose line at fault ends in "# here", and the cause.
FAULTS = {
    "deadlock holding the GIL": (
        """
        libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)  # here
        """,
        "deadlock",
    ),
    # NumPy 1.19 and later give up on such a list at once, unless every item is a list.
    "self-containing list in NumPy": (
        """
        import numpy
        masks = []
        masks += [masks] * 8
        numpy.asarray(masks)  # here
        """,
        "busy-loop",
    ),
    "TensorFlow queue never fed": (
        """
        import tensorflow
        tf = getattr(tensorflow.compat, "v1", tensorflow)
        with tf.Graph().as_default():
            tf.Session().run(tf.FIFOQueue(4, tf.float32).dequeue())  # here
        """,
        "input-starved",
    ),
    "waiting on a subprocess": (
        """
        subprocess.call(["sleep", "1000"], start_new_session=True, env={})  # here
        """,
        "deadlock",
    ),
    "loop that swallows BaseException": (
        """
        while True:
            try:
                while True: pass  # here
            except BaseException:
                pass
        """,
        "busy-loop",
    ),
    "segfault": ("ctypes.string_at(0)  # here", "crashed"),
    "os._exit(0)": ("os._exit(0)  # here", "crashed"),
    "abort": ("os.abort()  # here", "crashed"),
}
if sys.version_info >= (3, 8):
    FAULTS["stuck DataLoader workers"] = (
        """
        import torch
        class Stuck(torch.utils.data.Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, index):
                while True: time.sleep(1)  # here
        list(torch.utils.data.DataLoader(Stuck(), num_workers=2))
        """,
        "input-starved",
    )


def suite_with(body):
    """Three tests, of which the second has this body."""
    return _AROUND.format(textwrap.indent(textwrap.dedent(body), "    "))

import importlib
import os
from typing import Any, Callable, Optional

from ...watch.outputs import NamedFingerprints
from ...watch.recorder import Recorder
from ...watch.recording import PLACEMENT, TRAINING
from ..adapter import Adapter, Checks


class TensorFlow(Adapter):
    """One adapter for both generations, since either can run the other's kind of code."""

    name = "tensorflow"
    companions = ("tensorpack", "tf_keras")
    simulated = True

    def __init__(self) -> None:
        self._watch_keras: Callable[[str], None] = lambda package: None

    def attach(self, recorder: Recorder) -> None:
        super().attach(recorder)
        # Keras and TensorFlow import each other, so either can be the last to be complete.
        recorder.when_imported([self.name, "keras"], lambda: self._watch_keras("keras"))
        recorder.when_imported([self.name, "tf_keras"], lambda: self._watch_keras("tf_keras"))

    def watch(self, recorder: Recorder) -> None:
        from .names import RELEASE
        from .sessions import SessionWatcher

        with recorder.attaching(TRAINING, PLACEMENT):
            SessionWatcher(recorder).attach()
        if RELEASE >= (1, 14):
            from .eager import watch_eager_code

            self._watch_keras = watch_eager_code(recorder)

    def checks(self, on_gpu: bool) -> Checks:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        importlib.import_module(self.name)  # first, since its import calls `watch`
        from .names import RELEASE

        device = "/device:GPU:0" if on_gpu else "/device:CPU:0"
        if RELEASE < (2,):
            from .checks1 import TensorFlow1Checks

            return TensorFlow1Checks(device)
        from .checks2 import TensorFlow2Checks

        return TensorFlow2Checks(device)

    def fingerprints(self, model: Any) -> Optional[NamedFingerprints]:
        from .variables import model_fingerprints

        return model_fingerprints(model)

    def checkpoint_suffix(self, model: Any) -> str:
        if not hasattr(model, "get_weights"):
            return ""
        return ".keras" if hasattr(model, "get_state_tree") else ".h5"  # Keras 3, or Keras 2

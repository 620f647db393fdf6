from typing import Any, Optional

from ...watch.outputs import NamedFingerprints
from ...watch.recorder import Recorder
from ...watch.recording import PLACEMENT, TRAINING
from ..adapter import Adapter, Checks


class Torch(Adapter):
    name = "torch"
    companions = ("accelerate", "lightning", "pytorch_lightning", "torchvision")
    simulated = True

    def attach(self, recorder: Recorder) -> None:
        super().attach(recorder)
        # Asked for now, since Keras imports PyTorch while it is still incomplete itself.
        recorder.when_imported([self.name, "keras"], lambda: self._training.watch_keras())

    def watch(self, recorder: Recorder) -> None:
        from .operations import watch_operations
        from .training import TrainingWatcher

        self._training = TrainingWatcher(recorder)
        with recorder.attaching(TRAINING):
            self._training.attach()
        with recorder.attaching(PLACEMENT):
            watch_operations(recorder)

    def checks(self, on_gpu: bool) -> Checks:
        from .checks import TorchChecks

        return TorchChecks("cuda" if on_gpu else "cpu")

    def fingerprints(self, model: Any) -> Optional[NamedFingerprints]:
        from .tensors import state_fingerprints

        return state_fingerprints(model)

    def checkpoint_suffix(self, model: Any) -> str:
        return ".pt"

from typing import Any, Optional

from ...stack.builds import Build, read_torch
from ...watch.outputs import NamedFingerprints
from ...watch.recorder import Recorder
from ...watch.recording import PLACEMENT, TRAINING
from ..adapter import Adapter, Checks


class Torch(Adapter):
    name = "torch"
    companions = ("accelerate", "lightning", "pytorch_lightning", "torchvision")

    def watch(self, recorder: Recorder) -> None:
        from .operations import watch_operations
        from .training import TrainingWatcher

        with recorder.attaching(TRAINING):
            TrainingWatcher(recorder).attach()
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

    def build(self) -> Build:
        folder = self.package_folder()
        return read_torch(folder) if folder else super().build()

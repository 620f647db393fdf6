from typing import Any, Optional

from ...watch.outputs import NamedFingerprints
from ...watch.recorder import Recorder
from ..adapter import Adapter, Checks


class Spacy(Adapter):
    name = "spacy"
    companions = ("thinc",)
    simulated = True

    def attach(self, recorder: Recorder) -> None:
        """thinc does the training, and can be used alone."""
        recorder.when_imported(["thinc.api"], lambda: self.watch(recorder))
        pipelines = ["thinc.api", "spacy.language"]
        recorder.when_imported(pipelines, lambda: self._training.watch_pipelines())

    def watch(self, recorder: Recorder) -> None:
        from .training import TrainingWatcher

        self._training = TrainingWatcher(recorder)
        self._training.attach()

    def checks(self, on_gpu: bool) -> Checks:
        from .checks import SpacyChecks

        return SpacyChecks(on_gpu)

    def fingerprints(self, model: Any) -> Optional[NamedFingerprints]:
        from .arrays import model_fingerprints

        return model_fingerprints(model)

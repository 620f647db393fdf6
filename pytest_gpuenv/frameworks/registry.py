"""The adapters that come with the package, and those that other packages offer."""

import importlib
import inspect
from typing import Any, Iterable, Iterator, List, cast

from ..findings.frames import disown
from ..simulate.start import running
from ..watch.recorder import Recorder
from ..watch.recording import SIMULATION
from .adapter import Adapter
from .jax.adapter import Jax
from .spacy.adapter import Spacy
from .tensorflow.adapter import TensorFlow
from .torch.adapter import Torch


def built_in() -> List[Adapter]:
    return [Jax(), Spacy(), TensorFlow(), Torch()]


def adapters_of(plugins: Iterable[str]) -> Iterator[Adapter]:
    """From pytest plugins, without pytest. A child in another environment may lack them."""
    for name in plugins:
        try:
            offered = importlib.import_module(name).pytest_gpuenv_frameworks()
        except (ImportError, AttributeError):
            continue
        yield from offered if isinstance(offered, (list, tuple)) else [offered]


def attach(adapters: Iterable[Adapter], recorder: Recorder) -> None:
    """Of several with one name, the first."""
    for adapter in adapters:
        if adapter.name not in recorder.attached:
            recorder.attached.add(adapter.name)
            disown(inspect.getfile(type(adapter)))
            unsimulated = running() and not adapter.simulated
            adapter.attach(
                cast(Recorder, _Unsimulated(recorder, adapter)) if unsimulated else recorder
            )


class _Unsimulated:
    """The recorder of a framework that the simulated GPU leaves on the CPU, through no fault."""

    def __init__(self, recorder: Recorder, adapter: Adapter) -> None:
        vars(self).update(_recorder=recorder, _name=adapter.name)

    def __getattr__(self, name: str) -> Any:
        if name in ("operation", "before_step") and self._recorder.recording:
            self._recorder.recording.unwatched[SIMULATION] = self._name
        return getattr(self._recorder, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._recorder, name, value)

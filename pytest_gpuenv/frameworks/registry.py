"""The adapters that come with the package, and those that other packages offer."""

import importlib
import inspect
from typing import Iterable, Iterator, List

from ..findings.frames import disown
from ..watch.recorder import Recorder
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
            adapter.attach(recorder)

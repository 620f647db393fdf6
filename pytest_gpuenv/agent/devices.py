"""The devices that a run can ask for, and what each means for its processes."""

from typing import Callable, Dict, Iterable

from ..frameworks.registry import built_in
from ..simulate.cards import VARIABLE, Cards
from ..stack.machine import read_machine
from .orders import booting

DEVICES = ("real", "cpu", "simulated", "auto")


def choose_device(asked: str, frameworks: Callable[[], Iterable[str]]) -> str:
    """With any NVIDIA hardware it is the real one, so that a broken stack still fails."""
    if asked != "auto":
        return asked
    if read_machine().has_hardware:
        return "real"
    used = set(frameworks())
    simulated = {adapter.name for adapter in built_in() if adapter.simulated}
    return "cpu" if used and not used & simulated else "simulated"


def variables_for(device: str, cards: Cards) -> Dict[str, str]:
    if device == "cpu":  # On Windows an empty value would unset it.
        return {"CUDA_VISIBLE_DEVICES": "-1", VARIABLE: ""}
    if device == "simulated":
        visible = ",".join(map(str, range(cards.number)))
        hidden = {"CUDA_VISIBLE_DEVICES": visible, "JAX_PLATFORMS": "cpu"}
        return {VARIABLE: str(cards), **hidden, **booting()}
    return {}

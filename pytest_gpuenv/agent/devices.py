"""The devices that a run can ask for, and what each means for its processes."""

from typing import Callable, Dict, Iterable, Set

from ..compat.versions import older
from ..frameworks.registry import built_in
from ..simulate.cards import VARIABLE, Cards
from ..simulate.start import OLDEST
from ..stack.environment import this_environment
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
    return "cpu" if used and not used & _can_be_simulated() else "simulated"


def _can_be_simulated() -> Set[str]:
    # The first on the path is the one that is imported.
    versions = {each.family: each.version for each in reversed(this_environment().distributions)}
    simulated = (adapter.name for adapter in built_in() if adapter.simulated)
    return {name for name in simulated if not older(versions.get(name), OLDEST.get(name))}


def variables_for(device: str, cards: Cards) -> Dict[str, str]:
    if device == "cpu":  # On Windows an empty value would unset it.
        return {"CUDA_VISIBLE_DEVICES": "-1", VARIABLE: ""}
    if device == "simulated":
        visible = ",".join(map(str, range(cards.number)))
        hidden = {"CUDA_VISIBLE_DEVICES": visible, "JAX_PLATFORMS": "cpu"}
        return {VARIABLE: str(cards), **hidden, **booting()}
    return {}

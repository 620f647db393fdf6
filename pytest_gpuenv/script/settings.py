"""What `gpuenv run` was asked to do."""

from typing import List, NamedTuple, Optional

from ..simulate.cards import Cards
from ..supervise.supervision import Limits


class Settings(NamedTuple):
    arguments: List[str]  # for Python: the script, or -m and the module, and what follows
    device: str
    limits: Limits
    steps: Optional[int]
    min_steps: int
    placement: bool
    cards: Cards = Cards()
    overwrite: bool = False

    @property
    def may_be_a_trial(self) -> bool:
        """With --steps, that is certain only once the run has been cut short."""
        return not self.overwrite and (self.device == "simulated" or self.steps is not None)

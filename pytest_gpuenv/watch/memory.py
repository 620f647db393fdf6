"""Records the peak of the GPU's memory, and reports memory that grows from step to step."""

from typing import Callable, Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple

from pytest_gpuenv.core.finding import Finding, Location, Severity
from pytest_gpuenv.core.text import counted, gibibytes, size

#: The second step is the first to run beside the optimizer's state, and so usually has the peak.
STEPS_TO_PEAK = 2
#: A hollow run makes one more, since the allocator's cache may still grow.
USUAL_STEPS = 3
# The first steps make gradients and the optimizer's state.
_FIRST_STEP = 3
_MOST_SAMPLES, _PERIODS, _LEAST_PER_PERIOD = 32, 4, 2
# Slower growth, as from a list of losses, needs over 16,000 steps to fill one GiB.
_LEAST_BYTES_PER_STEP = 64 * 1024


class MemoryUse(NamedTuple):
    allocated: int  # in bytes
    growing_at: Optional[Location] = None  # the line whose tensors have grown most, if known


Meter = Callable[[], MemoryUse]


class HeldByLine(NamedTuple):
    location: Location
    size: int


class AwaitedOptimizer(NamedTuple):
    """An optimizer of a hollow run that has made too few steps to show its peak."""

    made_at: Optional[Location]
    steps: int


class HollowTraining:
    """What the watcher of a hollow run notes, to tell whether the job has shown its peak."""

    def __init__(self) -> None:
        self.awaited_optimizers: List[AwaitedOptimizer] = []
        self.trained_bytes = 0  # of the weights that were stepped
        # Beside the number of out-of-memory errors, these show whether the job went on after them.
        self.errors_before_last_step = self.errors_before_last_operation = 0
        self.stepped_past_an_error = False  # without starting over, as with a new loader


class Makeup(NamedTuple):
    """What only a hollow run knows of its peak. Sizes are in bytes."""

    #: The least memory, beside the context, in which the allocator would have served this run.
    needed: int
    #: The peak of allocated memory, by "weights", "gradients", "optimizer", "activations" and
    #: "workspaces".
    parts: Dict[str, int]
    #: The user's lines whose tensors held most at that peak, the largest first.
    lines: Sequence[HeldByLine]
    #: Estimates of what libraries take beyond `needed`, by names such as "cuDNN's reserve".
    allowances: Dict[str, int]
    #: The user's lines that read a number which was not computed.
    placeholder_reads: Sequence[Location]
    #: The job asked for compiled code, and was counted as if it ran eagerly.
    compiled: bool
    #: The forward pass used half precision, by autocast or by the dtype of its weights.
    half_precision: bool
    #: The user's line of each out-of-memory error, whether or not the script caught it.
    ran_out: Sequence[Location] = ()
    #: The share of the card to which the script has limited its own allocator.
    fraction: float = 1.0


class Peak(NamedTuple):
    """The most memory that one process held on its fullest card, in bytes."""

    allocated: int
    reserved: int  # 0 if the framework does not tell
    capacity: int  # likewise
    makeup: Optional[Makeup] = None

    def on_one_of(self, capacities: Iterable[Optional[int]]) -> "Peak":
        """Fill in a capacity that the framework did not tell, if the machine's cards share one."""
        sizes = set(capacities)
        shared = sizes.pop() if len(sizes) == 1 else None
        return self._replace(capacity=self.capacity or shared or 0)

    def to_json(self) -> Dict[str, Optional[int]]:
        """Return the report's `memory`."""
        return {
            "peak_allocated": self.allocated,
            "peak_reserved": self.reserved or None,
            "capacity": self.capacity or None,
        }

    def describe(self) -> str:
        reserved = f", {gibibytes(self.reserved)} reserved" if self.reserved else ""
        capacity = f", of {gibibytes(self.capacity)}" if self.capacity else ""
        return f"{gibibytes(self.allocated)} allocated{reserved}{capacity}"


def fullest(peaks: Iterable[Optional[Peak]]) -> Optional[Peak]:
    """Return the peak that came closest to filling its card, or None if no card was used."""
    used = [peak for peak in peaks if peak and peak.allocated]
    can_compare_shares = all(peak.capacity for peak in used)

    def fullness(peak: Peak) -> Tuple[float, int]:
        held = peak.makeup.needed if peak.makeup else max(peak.reserved, peak.allocated)
        return held / peak.capacity if can_compare_shares else held, peak.allocated

    return max(used, key=fullness) if used else None


class MemoryHistory:
    """The memory in use after evenly spaced steps. The spacing doubles as the run goes on."""

    def __init__(self) -> None:
        self.samples: List[int] = []
        self.spacing = 1
        self.growing_at: Optional[Location] = None
        self._read: Optional[Meter] = None

    def after_step(self, step: int, make_meter: Callable[[], Meter]) -> None:
        if step >= _FIRST_STEP + len(self.samples) * self.spacing:
            self._read = self._read or make_meter()
            allocated, self.growing_at = self._read()
            self.samples.append(allocated)
            if len(self.samples) == _MOST_SAMPLES:
                self.samples, self.spacing = self.samples[::2], 2 * self.spacing

    def leak(self) -> Optional[Finding]:
        """Return a warning if the memory grew throughout.

        Batches differ in size, so this compares the least memory in each quarter of the run.
        """
        length = len(self.samples) // _PERIODS
        if length < _LEAST_PER_PERIOD:
            return None
        latest, steps = self.samples[-length * _PERIODS :], length * self.spacing
        floors = [min(latest[start : start + length]) for start in range(0, len(latest), length)]
        growth = min(later - earlier for earlier, later in zip(floors, floors[1:])) // steps
        has_stopped = (
            min(latest[-(length // 2) :]) <= floors[-1]
        )  # as a buffer does once it is full
        if growth < _LEAST_BYTES_PER_STEP or has_stopped:
            return None
        message = f"The GPU's memory grows by {size(growth)} with every step."
        span = counted((len(self.samples) - 1) * self.spacing, "step")
        evidence = [f"it went from {size(self.samples[0])} to {size(self.samples[-1])} in {span}"]
        evidence += ["this line made most of the tensors that are kept"] if self.growing_at else []
        return Finding("memory-leak", message, evidence, self.growing_at, "", Severity.WARNING)

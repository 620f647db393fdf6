"""Decides whether a job fits on a card, from what its hollow runs have shown. It runs nothing."""

from typing import Callable, List, NamedTuple, Optional, Sequence

from pytest_gpuenv.core.cards import Cards
from pytest_gpuenv.core.finding import (
    SIMULATOR_LIMIT,
    Finding,
    Location,
    Outcome,
    Severity,
    not_observed,
)
from pytest_gpuenv.core.records import StrEnum
from pytest_gpuenv.core.text import counted, gibibytes, shortened
from pytest_gpuenv.watch.memory import Makeup, Peak

# Both margins cover the worst of the published runs in docs/memory-accuracy.md.
#: A job fits only if it still would were its need greater by this share.
MARGIN_TO_FIT = 0.16
#: A job does not fit only if its need exceeds the usable memory by this share.
MARGIN_TO_FAIL = 0.13
OUT_OF_MEMORY, TOO_CLOSE_TO_CALL = "out-of-memory", "too-close-to-call"
_LONGEST_QUOTE = 120  # of PyTorch's message, which is enough for the request and what was free


class Verdict(StrEnum):
    FITS = "fits"
    TOO_CLOSE = "too-close"
    DOES_NOT_FIT = "does-not-fit"
    UNKNOWN = "unknown"  # The job failed for another reason, or could not be measured.


class Need(NamedTuple):
    """A job's peak on its fullest card, set against a kind of card. Sizes are in bytes."""

    cards: Cards
    allocated: int
    reserved: int
    makeup: Makeup
    trained: int = 0  # the size of the weights that are trained, and so of all their gradients

    @property
    def usable(self) -> int:
        return min(self.cards.memory - self.cards.context, self._own_limit)

    @property
    def _own_limit(self) -> int:
        return int(self.cards.memory * self.makeup.fraction)

    @property
    def cache(self) -> int:
        """What is lost between the allocator's blocks."""
        return self.makeup.needed - self.allocated

    @property
    def beside_context(self) -> int:
        return self.makeup.needed + sum(self.makeup.allowances.values())

    @property
    def total(self) -> int:
        """All that the job takes of the card, as nvidia-smi would count it."""
        return self.beside_context + self.cards.context

    @property
    def load_to_fit(self) -> float:
        """The job fits if this is at most 1."""
        return self.beside_context * (1 + MARGIN_TO_FIT) / self.usable

    @property
    def load_to_fail(self) -> float:
        """The job does not fit if this is above 1.

        Tensors that exceed the whole card need no margin: no allocator or context could help them.
        Compiled code may keep fewer activations, so there only the model's state counts.
        """
        if self.makeup.compiled:
            return self.part("weights", "gradients", "optimizer") / self.cards.memory
        with_margin = self.makeup.needed / (self.usable * (1 + MARGIN_TO_FAIL))
        return max(with_margin, self.allocated / self._own_limit)

    @property
    def verdict(self) -> Verdict:
        """The verdict by the figures alone."""
        if self.load_to_fail > 1:
            return Verdict.DOES_NOT_FIT
        if self.makeup.compiled and self.makeup.needed > self.usable:
            return Verdict.UNKNOWN
        return Verdict.FITS if self.load_to_fit <= 1 else Verdict.TOO_CLOSE

    def part(self, *names: str) -> int:
        return sum(self.makeup.parts.get(name, 0) for name in names)

    def describe(self) -> str:
        text = f"{gibibytes(self.total)} of {gibibytes(self.cards.memory)}"
        is_limited = self.makeup.fraction < 1
        return f"{text}, and limits itself to {gibibytes(self._own_limit)}" if is_limited else text


class Measurement(NamedTuple):
    """What one hollow run showed."""

    peak: Optional[Peak] = None
    findings: Sequence[Finding] = ()  # all but the card's out-of-memory error
    ran_out: Optional[Finding] = None  # that error, if it ended the job
    doubts: Sequence[Finding] = ()  # why the job's true peak may be higher
    not_checked: Sequence[str] = ()
    steps: int = 0
    trained: int = 0  # as in Need
    processes: int = 1  # that used a card
    files: Sequence[str] = ()  # what became of those that it wrote

    @property
    def met_a_limit(self) -> bool:
        return any(each.cause == SIMULATOR_LIMIT and each.inconclusive for each in self.findings)

    def need_on(self, cards: Cards) -> Optional[Need]:
        peak = self.peak
        if not (peak and peak.makeup):
            return None
        return Need(cards, peak.allocated, peak.reserved, peak.makeup, self.trained)


class Answer(NamedTuple):
    verdict: Verdict
    cards: Cards
    findings: Sequence[Finding]
    measurement: Measurement

    @property
    def need(self) -> Optional[Need]:
        return self.measurement.need_on(self.cards)


def decide(
    cards: Cards,
    measured: Measurement,
    ran_out: Optional[Finding] = None,
    fix_for: Callable[[Need], str] = lambda need: "",
) -> Answer:
    """Judge a run. `ran_out` is the error of an earlier run, under the card's limit."""
    need, is_sound = measured.need_on(cards), Outcome.of(measured.findings) is Outcome.PASSED

    def answer(verdict: Verdict, *first: Finding) -> Answer:
        caught = _caught(need.makeup.ran_out) if need and verdict is not Verdict.UNKNOWN else []
        return Answer(verdict, cards, [*first, *measured.findings, *caught], measured)

    if measured.met_a_limit:
        return answer(Verdict.UNKNOWN)
    if need is None:
        return answer(Verdict.UNKNOWN, *([_unmeasured(ran_out)] if is_sound or ran_out else []))
    doubts = [*measured.doubts, *_shared_card(need, measured.processes)] if is_sound else []
    is_whole = is_sound and not doubts
    if need.verdict is Verdict.FITS and not ran_out:
        return answer(Verdict.FITS if is_whole else Verdict.UNKNOWN, *doubts)
    lack = _lack_of_room(need, ran_out)._replace(fix=fix_for(need))
    # A run that ended early needs no less for that, so nothing else undoes this verdict.
    if need.verdict is Verdict.DOES_NOT_FIT:
        return answer(Verdict.DOES_NOT_FIT, lack)
    is_close = is_whole and need.verdict is not Verdict.UNKNOWN
    return answer(Verdict.TOO_CLOSE if is_close else Verdict.UNKNOWN, *doubts, lack)


def name_of(cards: Cards) -> str:
    model = cards.model or "{}.{} with {}".format(*cards.capability, gibibytes(cards.memory))
    return f"{cards.number} x {model}" if cards.number > 1 else model


def _place(need: Need, ran_out: Optional[Finding]) -> Optional[Location]:
    """Return the line at which the card ran out, or else the line that holds the most."""
    holders = (line.location for line in need.makeup.lines)
    return (ran_out and ran_out.location) or next(holders, None)


def _lack_of_room(need: Need, ran_out: Optional[Finding]) -> Finding:
    if need.verdict is Verdict.DOES_NOT_FIT:
        return _does_not_fit(need, ran_out)
    return (_counted_eagerly if need.verdict is Verdict.UNKNOWN else _too_close)(need, ran_out)


def _does_not_fit(need: Need, ran_out: Optional[Finding]) -> Finding:
    finding = ran_out or Finding(OUT_OF_MEMORY, "")
    evidence = (
        [shortened(finding.message, _LONGEST_QUOTE)] if ran_out else ["this line holds the most"]
    )
    return finding._replace(
        message=f"The job does not fit on {name_of(need.cards)}: it needs {need.describe()}.",
        evidence=evidence if _place(need, ran_out) or ran_out else [],
        location=_place(need, ran_out),
    )


def _too_close(need: Need, ran_out: Optional[Finding]) -> Finding:
    message = f"The job may or may not fit on {name_of(need.cards)}: it needs {need.describe()}."
    evidence = f"a yes needs {MARGIN_TO_FIT:.0%} to spare, for the error of the simulator"
    if ran_out or need.makeup.needed > need.usable:
        evidence = "the simulated card runs out, but by less than the error of the simulator"
    place = _place(need, ran_out)
    return Finding(TOO_CLOSE_TO_CALL, message, [evidence], place, severity=Severity.WARNING)


def _counted_eagerly(need: Need, ran_out: Optional[Finding]) -> Finding:
    message = f"Run eagerly, the job needs {need.describe()}. Compiled, it may need less."
    return not_observed(message)._replace(location=_place(need, ran_out))


def _unmeasured(ran_out: Optional[Finding]) -> Finding:
    if ran_out:
        message = "The simulated card ran out of memory, but the whole need could not be measured."
        finding = not_observed(message, [ran_out.message], "Try a smaller batch or model.")
        return finding._replace(location=ran_out.location)
    message = "No memory of a card was seen in use."
    return not_observed(message, fix="Move the model and its input to the GPU, with PyTorch.")


def _shared_card(need: Need, processes: int) -> List[Finding]:
    """Doubt the verdict if processes outnumber the cards, and would not fit side by side."""
    on_one_card = -(-processes // need.cards.number)
    if on_one_card == 1 or on_one_card * need.total * (1 + MARGIN_TO_FIT) <= need.cards.memory:
        return []
    message = (
        f"{processes} processes used {counted(need.cards.number, 'card')}, and were each counted "
        f"alone. The largest needs {need.describe()}, so together they may not fit."
    )
    return [not_observed(message, fix="Name as many cards as processes, as in 2xT4.")]


def _caught(errors_at: Sequence[Location]) -> List[Finding]:
    if not errors_at:
        return []
    times = "once" if len(errors_at) == 1 else counted(len(errors_at), "time")
    message = f"The card ran out of memory {times}. The script caught that, and went on."
    evidence = ["the verdict is on what it did then, such as training with a smaller batch"]
    fix = "Start it at the size that it arrived at."
    return [Finding(OUT_OF_MEMORY, message, evidence, errors_at[0], fix, Severity.WARNING)]

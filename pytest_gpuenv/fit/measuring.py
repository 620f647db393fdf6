"""Makes hollow runs of the user's program, and reduces each to a `Measurement`."""

import tempfile
from typing import Callable, Dict, Iterator, List, Optional, Sequence, Set, Tuple

from pytest_gpuenv.core.cards import Cards
from pytest_gpuenv.core.causes import Trait
from pytest_gpuenv.core.finding import (
    SIMULATOR_LIMIT,
    Finding,
    Interface,
    Location,
    Severity,
    errors,
    not_observed,
    render,
)
from pytest_gpuenv.core.hollow import Hollow
from pytest_gpuenv.core.settings import Settings
from pytest_gpuenv.core.text import counted
from pytest_gpuenv.probe.machine import Machine
from pytest_gpuenv.run.command import Script, findings_on, say
from pytest_gpuenv.run.gaps import gaps_in
from pytest_gpuenv.run.runner import Run, Runner
from pytest_gpuenv.trial.outcome import TrialResult
from pytest_gpuenv.watch.memory import STEPS_TO_PEAK, Makeup
from pytest_gpuenv.watch.recording import SIMULATION, Job, Recording

from .verdict import OUT_OF_MEMORY, Measurement, name_of

#: In the program's words, this stands for the value that --largest tries.
PLACEHOLDER = "{}"
_MOST_LINES_NAMED, _MOST_OUTPUT = 4, 4000
# No number that a script reads can be the cause of these.
_NOT_FROM_VALUES = ("ImportError", "ModuleNotFoundError", "NameError", "SyntaxError")
_ON_ANY_CARD = (
    "batches that are larger or longer than the first ones",
    "memory that leaks over many steps",
    "cuDNN's workspaces for convolutions",
    "other processes on the card, such as a desktop",
)


class InterruptedRunError(Exception):
    """A signal has asked the script to end, and so no further run may start."""

    def __init__(self, signal: Optional[int]) -> None:
        super().__init__()
        self.signal = signal


class Measurer:
    """Runs one program hollow. It shows the output of the first run, and of a new failure.

    With a `log`, nothing is printed: what there is to tell goes there.
    """

    def __init__(
        self,
        words: Sequence[str],
        script_for: Callable[[Sequence[str]], Script],
        settings: Settings,
        log: Optional[List[str]] = None,
    ) -> None:
        self._is_quiet, self._say = log is not None, say if log is None else log.append
        self._words, self._script_for, self.settings = words, script_for, settings
        self._measured: Dict[Tuple[Cards, Hollow, Optional[int]], Measurement] = {}
        self._failures_shown: Set[str] = set()

    def measure(self, cards: Cards, hollow: Hollow, value: Optional[int] = None) -> Measurement:
        """Run the program, with `value` in place of each PLACEHOLDER, unless that was done."""
        if (cards, hollow, value) not in self._measured:
            words = [w.replace(PLACEHOLDER, str(value)) if value else w for w in self._words]
            script = self._script_for(words)
            settings = self.settings._replace(cards=cards, hollow=hollow)
            self._tell(_announcement(settings, value, is_first=not self._measured))
            self._measured[cards, hollow, value] = self._run(script, settings)
        return self._measured[cards, hollow, value]

    def _tell(self, text: str) -> None:
        self._say(f"gpuenv: {text}")

    def _run(self, script: Script, settings: Settings) -> Measurement:
        with tempfile.TemporaryFile() as file:
            output = file if self._measured or self._is_quiet else None
            run = Runner(script.program, script.plugins, settings, self._tell, output).run()
            file.seek(max(file.seek(0, 2) - _MOST_OUTPUT, 0))
            last_words = file.read().decode(errors="replace").rstrip()
        if run.trial.not_restored or run.trial.not_removed:  # This run may not be the one shown.
            self._tell(render(run.trial.findings(settings.interface), settings.interface))
        if run.interrupted:
            raise InterruptedRunError(run.signal)
        failures = {each.message for each in errors(run.faults) if not _is_cards_error(each)}
        if last_words and failures - self._failures_shown:
            self._tell(f"that run failed. Its output ends:\n{last_words}")
        self._failures_shown |= failures
        return _measurement(run, script, settings)


def _announcement(settings: Settings, value: Optional[int], is_first: bool) -> str:
    text = f"trying {value} on" if value else "running on"
    text += f" a simulated {name_of(settings.cards)}"
    if settings.hollow is Hollow.UNLIMITED and not value:
        text += " with no limit on its memory"
    meaningless = " Nothing large is computed, so the script's losses and metrics mean nothing."
    return f"{text}.{meaningless if is_first else ''}"


def _measurement(run: Run, script: Script, settings: Settings) -> Measurement:
    job = run.job
    peaks = [each.peak for each in job.recordings if each.peak]
    makeups = [peak.makeup for peak in peaks if peak.makeup]
    findings = _other_frameworks(job) or findings_on(run, script, settings, Machine())
    ran_out = next(filter(_is_cards_error, findings), None) or _gave_up(job)
    others = [each for each in findings if each.cause != "earlier-files-kept"]  # `_files` says it.
    return Measurement(
        job.peak,
        [_excused(each, makeups) for each in others if not _is_cards_error(each)],
        ran_out,
        list(_doubts(run, settings.interface)),
        [*gaps_in(run, script.program), *_not_checked(run, makeups)],
        job.steps,
        job.lead.hollow.trained_bytes,
        max(len(peaks), 1),
        list(_files(run.trial)),
    )


def _files(trial: TrialResult) -> Iterator[str]:
    if trial.put_back:
        yield f"what it replaced was put back: {counted(len(trial.put_back), 'earlier file')}"
    yield from trial.describe()


def _is_cards_error(finding: Finding) -> bool:
    """Return whether the simulated card ran out of memory, and not this machine."""
    facts = finding.facts
    is_cards = facts.refused_by_simulator or facts.exception_type == "OutOfMemoryError"
    return finding.cause == OUT_OF_MEMORY and finding.is_error and is_cards


def _gave_up(job: Job) -> Optional[Finding]:
    """Return the card's error if the script caught it, and did not go on to compute."""
    for recording in job.recordings:
        places = _errors_at(recording)
        never_trained = recording.gradients_seen and not recording.steps
        if places and (
            never_trained or len(places) > recording.hollow.errors_before_last_operation
        ):
            message = "The script caught the card's out-of-memory error, and did not recover."
            return Finding(OUT_OF_MEMORY, message, location=places[-1])
    return None


def _errors_at(recording: Recording) -> Sequence[Location]:
    makeup = recording.peak and recording.peak.makeup
    return makeup.ran_out if makeup else ()


def _other_frameworks(job: Job) -> List[Finding]:
    names = {each.unwatched[SIMULATION] for each in job.recordings if SIMULATION in each.unwatched}
    fix = "Run it on a card with `gpuenv run`, which reports the peak."
    messages = (f"The job computes with {name}, whose memory is not counted." for name in names)
    return [Finding(SIMULATOR_LIMIT, text, fix=fix, severity=Severity.WARNING) for text in messages]


def _excused(finding: Finding, makeups: Sequence[Makeup]) -> Finding:
    """Make a failure inconclusive if it may be due to this machine, or to a hollow run."""
    if finding.is_error and finding.cause == OUT_OF_MEMORY:
        message = "This machine's RAM ran out, which says nothing of the card."
        excuse = not_observed(message, [finding.message, *finding.evidence], finding.fix)
        return excuse._replace(location=finding.location)
    reads = _placeholder_reads(makeups)
    may_be_from_values = finding.facts.exception_type not in _NOT_FROM_VALUES
    if not (finding.is_error and finding.has(Trait.UNEXPLAINED) and reads and may_be_from_values):
        return finding
    message = "The script failed after it had read numbers that were not computed."
    evidence = [finding.message, f"it read such numbers at {reads}"]
    fix = "Skip the code that depends on them. To see if the fault is real, use `gpuenv run`."
    excuse = not_observed(message, evidence, fix)
    return excuse._replace(location=finding.location, facts=finding.facts)


def _placeholder_reads(makeups: Sequence[Makeup]) -> str:
    places = list(dict.fromkeys(str(at) for makeup in makeups for at in makeup.placeholder_reads))
    more = len(places) - _MOST_LINES_NAMED
    return ", ".join(places[:_MOST_LINES_NAMED]) + (f" and {more} more" if more > 0 else "")


def _doubts(run: Run, interface: Interface) -> Iterator[Finding]:
    trainers = run.job.trainers
    # An optimizer that a finished script never stepped has no part in the job.
    awaited = [optimizer for each in trainers for optimizer in each.hollow.awaited_optimizers]
    awaited = [optimizer for optimizer in awaited if optimizer.steps or run.at_limit]
    evidence = ["the peak comes in the second step, beside the optimizer's state"]
    if 0 < run.job.steps < STEPS_TO_PEAK:
        message = "The job ended after one step, and so has not shown its peak."
        yield not_observed(message, evidence, "Give it data for two steps or more.")
    elif awaited:
        steps, place = counted(awaited[0].steps, "step"), awaited[0].made_at
        message = f"This optimizer made {steps}, and so the job has not shown its peak."
        setting = "the marker's steps" if interface is Interface.PYTEST else "--steps"
        fix = f"Raise {setting}." if run.at_limit else "Let the job go on for longer."
        yield not_observed(message, evidence, fix)._replace(location=place)
    yield from list(filter(None, map(_doubt_of_recovery, trainers)))[:1]
    if run.job.peak and not all(each.peak for each in trainers):
        message = "A process that trained did not report its peak."
        yield not_observed(message, fix="Let each process end by itself, on a card of its own.")


def _doubt_of_recovery(trainer: Recording) -> Optional[Finding]:
    """Doubt a script that caught out-of-memory errors, unless it then started over and trained."""
    places, training = _errors_at(trainer), trainer.hollow
    if training.stepped_past_an_error and places:
        message = "The script caught the card's out-of-memory error, and may be skipping that work."
        fix = (
            "Make that batch smaller. If the script finds a size by itself, start it at that size."
        )
    elif len(places) > training.errors_before_last_step:
        message = "The script caught the card's out-of-memory error, and made no step after that."
        fix = "Remove the cause of that error, or let the job go on."
    else:
        return None
    return not_observed(message, fix=fix)._replace(location=places[0])


def _not_checked(run: Run, makeups: Sequence[Makeup]) -> Iterator[str]:
    job, reads = run.job, _placeholder_reads(makeups)
    if not makeups:
        return
    if run.at_limit:
        yield f"whatever the script does after step {job.steps}"
    if job.steps and not job.evaluated:
        yield "evaluation, which was not seen to run after a step"
    if not job.steps:
        yield "training, since no optimizer step was seen"
    if any(makeup.compiled for makeup in makeups):
        yield "what torch.compile changes: the job was counted as if it ran eagerly"
    if reads:
        yield f"branches on numbers that were not computed, which are read at {reads}"
    yield from (f"what {library} takes of the card" for library in job.other_libraries)
    yield from _ON_ANY_CARD

"""Judges whether training advanced, and soundly."""

from typing import Iterator, List

from ..findings.finding import ERROR, NOTE, WARNING, Finding, counted, errors, not_observed
from .optimizers import judge_optimizers
from .recording import TRAINING, Recording

_DECLARE_STEPS = "In a test, call smoke.step(loss) after each update."
_ONLY_FORWARD = (
    "The model ran only forward. Compute gradients, and run the optimizer's step. "
    "If that was an evaluation, check that the training data has a batch."
)


def judge_training(recording: Recording, min_steps: int, loss_falls: bool) -> List[Finding]:
    diverged = judge_finiteness(recording)
    if diverged:
        return diverged
    if TRAINING in recording.unwatched and not recording.declared_steps:
        message = "Training could not be watched in this code, or this version of the framework."
        return [not_observed(message, [recording.unwatched[TRAINING]], _DECLARE_STEPS)]
    if recording.steps < min_steps:
        return [_too_few_steps(recording, min_steps)]
    if not recording.steps:
        return []
    of_weights = judge_optimizers(recording)
    if errors(of_weights):
        return of_weights
    return [*_overflows(recording), *_loss_course(recording, loss_falls), *of_weights]


def judge_finiteness(recording: Recording) -> List[Finding]:
    loss, before = recording.losses.not_finite, recording.losses.before_not_finite
    if loss:
        evidence = f"the loss before it was {before.value:.6g}" if before else "it was never finite"
        message = f"The loss was {loss.value} at step {loss.step}."
        return [Finding("loss-not-finite", message, [evidence], loss.location)]
    if recording.weights.not_finite:
        message = f"The weights held NaN or infinity after {counted(recording.steps, 'step')}."
        evidence = f"{recording.weights.not_finite} was finite before the first step"
        return [Finding("loss-not-finite", message, [evidence], recording.step_location)]
    return []


def _too_few_steps(recording: Recording, min_steps: int) -> Finding:
    if recording.steps_uncounted:
        message = "The optimizer runs in a loop of the graph, where its steps cannot be counted."
        return not_observed(message, fix="Use min_steps=1.")
    if recording.gradients_seen and not (recording.steps or recording.skipped_steps):
        message = "Gradients were computed, and no known optimizer applied them."
        fix = f"Step the optimizer. Updates written by hand cannot be seen. {_DECLARE_STEPS}"
        return not_observed(message, fix=fix)
    if recording.other_libraries and not (recording.steps or recording.skipped_steps):
        names = ", ".join(recording.other_libraries)
        message = f"No optimizer step was seen, but the code uses what is not watched: {names}."
        fix = f"Only TensorFlow, PyTorch, JAX and spaCy are watched. {_DECLARE_STEPS}"
        return not_observed(message, fix=fix)
    message = f"{counted(recording.steps, 'optimizer step')} ran; min_steps is {min_steps}."
    evidence = [f"{counted(sum(recording.operations.values()), 'heavy operation')} ran"]
    fix = "Train for more batches or epochs, or lower min_steps."
    if recording.skipped_steps:
        skipped = counted(recording.skipped_steps, "step")
        evidence.append(f"the loss scaler skipped {skipped}, whose gradients were not finite")
        fix += " A scaler skips a few steps at first; if it never stops, look for NaN gradients."
    elif not recording.steps:
        evidence.append("no gradients were computed")
        fix = _ONLY_FORWARD if recording.operations else ""
    return Finding("no-steps", message, evidence, recording.step_location, fix)


def _overflows(recording: Recording) -> Iterator[Finding]:
    count, first = recording.losses.overflows, recording.losses.first_overflow
    if first:
        message = f"The loss was {first.value} at step {first.step}, and that step was skipped."
        evidence = [f"this happened {counted(count, 'time')}, and the weights stayed finite"]
        fix = "A rare overflow does no harm. If it is frequent, compute the loss in float32."
        yield Finding("loss-not-finite", message, evidence, first.location, fix, WARNING)


def _loss_course(recording: Recording, must_fall: bool) -> Iterator[Finding]:
    losses = recording.losses
    by_epoch = None if recording.declared_steps else recording.epoch_losses.trend()
    trend = by_epoch or losses.trend()
    if trend and trend[1] >= trend[0]:
        if not must_fall and sum(record.learns for record in recording.weights.records) > 1:
            return  # The losses of several optimizers may pull against each other, as in a GAN.
        message = f"The loss did not fall in {counted(recording.steps, 'step')}."
        evidence = [
            "its mean was {:.6g} over the first steps, and {:.6g} over the last".format(*trend)
        ]
        severity = ERROR if must_fall else WARNING
        yield Finding("loss-not-falling", message, evidence, recording.step_location, "", severity)
    elif not losses.count:
        fix = f"Return the loss from the compiled step. {_DECLARE_STEPS}"
        unseen = not_observed("The loss was not seen, so it was not checked.", fix=fix)
        yield unseen if must_fall else unseen._replace(severity=NOTE)
    elif must_fall and not trend:
        yield not_observed("One loss cannot show a fall.", fix="Train for at least two steps.")

"""Judges whether training advanced, and soundly."""

from typing import Iterator, List

from ..findings.finding import ERROR, NOTE, WARNING, Finding, counted, not_observed
from .recording import DISCARDED, NO_GRADIENTS, NO_RATE, TRAINING, Recording

_DECLARE_STEPS = "In a test, call smoke.step(loss) after each update."
_ONLY_FORWARD = (
    "The model ran only forward. Compute gradients, and run the optimizer's step. "
    "If that was an evaluation, check that the training data has a batch."
)
_FOR_IDLE_STEPS = {
    NO_GRADIENTS: "Call backward() after zero_grad() and before step(). Check that the optimizer "
    "holds this model's weights, and that they are neither frozen nor detached.",
    NO_RATE: "Raise the learning rate, and check its scheduler.",
}


def judge_training(recording: Recording, min_steps: int, loss_falls: bool) -> List[Finding]:
    diverged = judge_finiteness(recording)
    if diverged:
        return diverged
    if TRAINING in recording.unwatched and not recording.declared_steps:
        message = "Training could not be watched in this version of the framework."
        return [not_observed(message, [recording.unwatched[TRAINING]], _DECLARE_STEPS)]
    if recording.steps < min_steps:
        return [_too_few_steps(recording, min_steps)]
    if not recording.steps:
        return []
    if recording.why_idle == DISCARDED:
        return [_discarded(recording)]
    if recording.weights.devices and not recording.weights.changed:
        return [_unchanged(recording)]
    return [*_loss_course(recording, loss_falls), *_unseen_weights(recording)]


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


def _unchanged(recording: Recording) -> Finding:
    message = f"No weight changed in {counted(recording.steps, 'optimizer step')}."
    watched = counted(sum(recording.weights.devices.values()), "weight tensor")
    evidence = [f"the optimizer holds {watched}, all as they were before the first step"]
    if recording.why_idle:
        evidence.append(recording.why_idle)
    fix = _FOR_IDLE_STEPS.get(recording.why_idle or "", "")
    return Finding("weights-unchanged", message, evidence, recording.step_location, fix)


def _discarded(recording: Recording) -> Finding:
    message = f"All {recording.steps} optimizer steps began from the same weights."
    fix = (
        "Keep what the update returns, as in state = train_step(state, batch). "
        "If these steps are one round that is averaged afterwards, train for two rounds."
    )
    return Finding("weights-unchanged", message, [DISCARDED], recording.step_location, fix)


def _loss_course(recording: Recording, must_fall: bool) -> Iterator[Finding]:
    losses = recording.losses
    by_epoch = None if recording.declared_steps else recording.epoch_losses.trend()
    trend = by_epoch or losses.trend()
    if trend and trend[1] >= trend[0]:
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


def _unseen_weights(recording: Recording) -> Iterator[Finding]:
    if not recording.weights.devices:
        message = "No known optimizer stepped, so the weights were not checked for change."
        fix = "Assert in the test that a weight changed."
        yield not_observed(message, fix=fix)._replace(severity=NOTE)

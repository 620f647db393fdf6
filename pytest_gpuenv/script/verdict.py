"""The findings of a script's run: those of the `smoke_train` marker."""

from typing import List

from ..findings.finding import NOTE, Finding, counted, errors, not_observed
from ..watch.job import Job
from .settings import Settings

_MIN_SHARE = 0.9
# Before this, a warm-up or a loss scaler may not have let any weight change.
_STEPS_TO_JUDGE = 64
_EARLY_CAUSES = ("cpu-fallback", "loss-not-finite")


def judge_so_far(job: Job, settings: Settings) -> List[Finding]:
    """What is wrong with a run that is unfinished, and that more steps would not put right."""
    if not job.steps:
        return []
    causes = (*_EARLY_CAUSES, *(["weights-unchanged"] if job.steps >= _STEPS_TO_JUDGE else []))
    return [finding for finding in errors(_judge(job, settings, 0)) if finding.cause in causes]


def judge_complete(job: Job, settings: Settings, at_limit: bool) -> List[Finding]:
    findings = _judge(job, settings, settings.min_steps)
    if at_limit and not job.saved:
        message = (
            f"No checkpoint was written in {counted(job.steps, 'step')}, so saving is untested."
        )
        fix = "Raise --steps past the first checkpoint, or let the script save sooner."
        findings.append(not_observed(message, fix=fix)._replace(severity=NOTE))
    return findings


def _judge(job: Job, settings: Settings, min_steps: int) -> List[Finding]:
    findings = job.judge_training(min_steps)
    if settings.placement and settings.device != "cpu":
        findings += job.judge_placement(_MIN_SHARE)
    return findings

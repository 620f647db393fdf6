"""The findings of a script's run: those of the `smoke_train` marker, in the command's terms."""

import re
from typing import List, Sequence

from ..findings.finding import NOTE, Finding, counted, errors, not_observed
from ..watch.job import Job
from .settings import Settings

_MIN_SHARE = 0.9
# Before this, a warm-up or a loss scaler may not have let any weight change.
_STEPS_TO_JUDGE = 64
_EARLY_CAUSES = ("cpu-fallback", "loss-not-finite")
_SIGNS_OF_NO_GPU = ("no-driver", "driver-too-old")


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


def for_the_command(findings: Sequence[Finding], device: str) -> List[Finding]:
    return [_reworded(_with_gpus_hidden(f) if device == "cpu" else f) for f in findings]


def reword(text: str) -> str:
    """The plugin's options begin with --gpu-, and its advice for tests is of no use to a script."""
    text = re.sub(r" ?(In a test,|A shared fixture)[^\n]*?\.(?= |$)", "", text, flags=re.MULTILINE)
    return re.sub(r"--gpu-(?=device|stall|max-ram)", "--", text).replace("min_steps", "--min-steps")


def _judge(job: Job, settings: Settings, min_steps: int) -> List[Finding]:
    findings = job.judge_training(min_steps)
    if settings.placement and settings.device != "cpu":
        findings += job.judge_placement(_MIN_SHARE)
    return findings


def _with_gpus_hidden(finding: Finding) -> Finding:
    if finding.cause not in ("device-unavailable", *_SIGNS_OF_NO_GPU):
        return finding
    fix = "--device cpu hides every GPU. Let the code choose its device, or use --device real."
    return finding._replace(cause="device-unavailable", fix=fix)


def _reworded(finding: Finding) -> Finding:
    message = reword(finding.message) if finding.cause == "no-steps" else finding.message
    return finding._replace(message=message, fix=reword(finding.advice) or finding.advice)

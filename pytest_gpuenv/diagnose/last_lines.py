"""Whether a log ends well. A job can die in any words, so the lines of a good end are listed."""

import re
from typing import Iterator, List, Optional

from ..findings.finding import Finding, shortened, unknown
from .signs import signs
from .wording import squeeze

_LONGEST_LINE, _LONGEST_QUOTE = 1000, 300
_FIX = "Look up the job's exit status, or run the job under `gpuenv run`, which sees how it ends."
_DEATH = re.compile(
    r"Traceback \(most|File \"[^\"]+\", line \d|\bSIG[A-Z]{3,4}\b|(?<![a-z])signal:? \d"
    r"|CANCELLED AT|(?i:(exit|return)(ed)?[ _]?(with )?(code|status)[ :=]*-?[1-9]|non-?zero exit)"
)
_ALARM = re.compile(
    r"(?<![a-z])(error|exception|fatal|fail(ed|ure)|abort|kill|terminat|cancel|preempt|evict|crash"
    r"|died|panic|(nan|inf)\b)(?!\w*[:=] ?\d)",
    re.IGNORECASE,
)
# What TensorFlow and XLA log at the level INFO, and the list of devices that follows one such line.
_INFORMATION = re.compile(r"I(\d{4} [\d:. ]+)? ?[\w/.-]+\.cc:\d+\]|pciBusID: |coreClock: ")
_NUMBER = r"[-+]?\d[\d.,:]*(e[-+]?\d+)?"
_COUNTER = r"epoch|step|iter(ation)?|batch"
_METRIC = r"loss|acc|accuracy|lr|rate|eta|time|error|mae|mse|auc|norm|ppl"
_PART_OF_PROGRESS = re.compile(
    rf"\b(?P<counter>{_COUNTER})[ :=\[]*(?P<done>\d+)( ?(/|of) ?(?P<all>\d+))?"
    r"|(?<![\d.])(?P<shown>\d+)/(?P<total>\d+)"
    rf"|\b[\w/]{{0,30}}({_METRIC})[ :=]+{_NUMBER}"
    rf"|{_NUMBER} ?([mu]?s\b|it/s|s/it)?(/(step|epoch|it|sample))?",
    re.IGNORECASE,
)
_LAST_WORDS = re.compile(
    r"\W*((training|job|run|process|all) )?(is |has )?(done|finished|completed?|succeeded)"
    r"( training)?( successfully)?( in [\d.:]+ ?[a-z]{0,7})?( with exit code 0)?\W*"
    r"|\W*(exit(ed)?( with)? (code|status)):? 0\W*"
    r"|\W*(saved (the )?(model|checkpoint|weights)|(model|checkpoint|weights) saved)( to \S+)?\W*",
    re.IGNORECASE,
)


def doubt_of_end(end: str, is_whole: bool) -> Optional[Finding]:
    """None if the end of a log shows no fault. `is_whole` says that nothing came before it."""
    lines = [line.strip() for line in end.split("\n")[0 if is_whole else 1 :] if line.strip()]
    alarming = next(filter(_is_alarming, reversed(lines)), None)
    if alarming:
        return _doubt("The log has a sign of failure, and no known cause.", alarming)
    said_so = False
    for line in _telling_lines(lines):
        if _is_progress(line):
            is_over = said_so or _has_finished(lines)
            return None if is_over else _doubt("The log stops before training has ended.", line)
        if not _LAST_WORDS.fullmatch(line):
            return _doubt("The log ends with a line that is not known to be harmless.", line)
        said_so = said_so or "saved" not in line.lower()
    return None if is_whole else unknown("The log does not show how the job ended.", fix=_FIX)


def _doubt(message: str, line: str) -> Finding:
    return unknown(
        message, [shortened("".join(filter(str.isprintable, line)), _LONGEST_QUOTE)], _FIX
    )


def _telling_lines(lines: List[str]) -> Iterator[str]:
    """From the last one back, without those that a library prints in any run."""
    return (
        line for line in reversed(lines) if not (_INFORMATION.match(line) or _is_harmless(line))
    )


def _is_alarming(line: str) -> bool:
    return bool(_DEATH.search(line) or (_ALARM.search(line) and not _is_harmless(line)))


def _is_harmless(line: str) -> bool:
    squeezed = squeeze(line)
    wordings = (wording for sign in signs() if sign.why for wording in sign.says)
    return any(any(wording.find(squeezed)) for wording in wordings)


def _is_progress(line: str) -> bool:
    """It has a counter, and no word but those of metrics: a last word may follow on the line."""
    if len(line) > _LONGEST_LINE:
        return False
    counts = any(part["counter"] or part["total"] for part in _PART_OF_PROGRESS.finditer(line))
    return counts and not re.search(r"[^\W\d_]", _PART_OF_PROGRESS.sub("", line))


def _has_finished(lines: List[str]) -> bool:
    """Whether the last value of each counter is its total, as in "Epoch 9/9" and "50/50"."""
    reached = {}
    for line in filter(_is_progress, lines):
        for part in _PART_OF_PROGRESS.finditer(line):
            if part["counter"]:
                reached[part["counter"].lower()] = part["done"] == part["all"]
            elif part["total"]:
                reached["bar"] = part["shown"] == part["total"]
    return all(reached.values())

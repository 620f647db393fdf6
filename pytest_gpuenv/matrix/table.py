"""The compatibility table: its rows, as text, Markdown or JSON."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from packaging.version import InvalidVersion, Version
from rich.table import Table
from rich.text import Text

from ..compat import typed
from ..compat.combinations import Setup, is_known_good
from ..diagnose.combination import judge
from ..findings.finding import errors
from .cells import Matrix, Reported, split_pin
from .results import Result, read_results

_HEADINGS = ("Framework", "CUDA", "cuDNN", "Verdict", "Evidence", "Details")
_LEVELS = ("documented", "reported", "inspected", "loaded", "gpu")
_COLOURS = {"works": "green", "fails": "red", "unknown": "yellow"}
LEGEND = (
    "documented: the vendor lists it. reported: a user said so in public. "
    "inspected: the wheel's own files say so. "
    "loaded: the cell was built and each CUDA library that the wheel names was tried. "
    "gpu: the smoke suite ran on a real GPU. "
    "A row is known good with gpu, or with both reported and inspected."
)


@dataclass(frozen=True)
class Row:
    framework: str
    package: str
    version: str
    cuda: str | None
    cudnn: str | None
    verdict: str
    evidence: list[str]
    sources: list[str]
    cause: str | None
    details: str

    @property
    def texts(self) -> list[str]:
        if self.verdict == "works":
            verdict = "known good" if is_known_good(self.evidence) else "expected to work"
        else:
            verdict = f"{self.verdict}: {self.cause}" if self.cause else self.verdict
        stack = [f"{self.package} {self.version}", self.cuda or "-", self.cudnn or "-"]
        return [*stack, verdict, ", ".join(self.evidence) or "-", self.details]


def table_rows(matrix: Matrix, fresh: list[Result]) -> list[Row]:
    """Every stored result and report. `fresh` results stand in for stored ones of their machine."""
    stored = [result for cell in matrix.cells for result in read_results(matrix.folder, cell)]
    latest = {(result.cell, result.machine["id"]): result for result in stored + fresh}
    rows = [*map(_reported_row, matrix.reported), *map(_result_row, latest.values())]
    rows = list(map(_with_inspection, rows))
    return sorted(rows, key=lambda row: [_order(v) for v in (row.version, row.cuda, row.cudnn)])


def as_text(rows: list[Row]) -> Table:
    table = Table(caption=LEGEND, caption_justify="left", show_lines=True)
    for heading in _HEADINGS:
        table.add_column(heading, overflow="fold")
    for row in rows:
        cells = [Text(text) for text in row.texts]
        cells[_HEADINGS.index("Verdict")].stylize(_COLOURS[row.verdict])
        cells[-1].append("".join(f" {source}" for source in row.sources if "://" in source))
        table.add_row(*cells)
    return table


def as_markdown(rows: list[Row]) -> str:
    lines = [_markdown_line([*_HEADINGS, "Source"]), _markdown_line(["---"] * (len(_HEADINGS) + 1))]
    for row in rows:
        links = " ".join(_markdown_link(source) for source in row.sources)
        lines.append(_markdown_line([*map(_escape, row.texts), links]))
    return "\n".join(["# Compatibility table", "", *lines, "", LEGEND, ""])


def as_json(rows: list[Row]) -> dict[str, Any]:
    return {"format": 1, "rows": [dataclasses.asdict(row) for row in rows]}


def _reported_row(report: Reported) -> Row:
    details = f"Reported on a {report.gpu}; not run here." if report.gpu else "Not run here."
    stack = *split_pin(report.framework), report.cuda, report.cudnn
    return Row(*stack, report.verdict, ["reported"], [report.source], report.cause, details)


def _result_row(result: Result) -> Row:
    details = result.summary
    if result.decided_by:
        card = "on {gpu}, capability {capability}, driver {driver}".format(**result.machine)
        where = card if result.device == "real" else "not run on a GPU"
        details += f" Decided by {result.decided_by}; {where}."
    source = f"results/{result.cell}/{result.machine['id']}.json"
    stack = result.framework, result.package, result.version, result.cuda, result.cudnn
    return Row(*stack, result.verdict, result.evidence, [source], result.cause, details)


def _with_inspection(row: Row) -> Row:
    """Add the evidence of the wheel's files and the vendor's table, where they agree."""
    try:
        wanted = typed.framework(f"{row.package}=={row.version}")
    except ValueError:  # a package of which nothing is known
        return row
    answer = judge(wanted, Setup(row.cuda, row.cudnn))
    causes = [finding.cause for finding in errors(answer.findings)]
    agrees = answer.verdict == row.verdict and (row.cause in causes or not row.cause)
    if not (agrees and answer.combination and row.cuda):
        return row
    levels = {*row.evidence, *(level for level in answer.evidence() if level != "reported")}
    details, code = row.details, answer.combination.release.build.code
    if code and row.verdict == "works" and "reported" in levels:
        details += f" The wheel has code for capabilities {', '.join(code.cubins)}."
    return dataclasses.replace(row, evidence=sorted(levels, key=_LEVELS.index), details=details)


def _order(version: str | None) -> Version:
    try:
        return Version(version or "0")
    except InvalidVersion:
        return Version("0")


def _markdown_line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown_link(source: str) -> str:
    target = re.sub(r"[()|\s<>]", lambda match: f"%{ord(match.group()):02X}", source)
    return f"[{'report' if '://' in source else 'result'}]({target})"


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", " ".join(text.split()))

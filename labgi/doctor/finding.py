"""One line of the doctor's report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["ok", "absent", "warning", "fault"]
"""`absent` is hardware or software that only some rigs need."""
INDENT = 25


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict
    topic: str
    text: str  # for anything but ok, the cause and the cure

    def __str__(self) -> str:
        return f"{self.verdict:<8}{self.topic}".ljust(INDENT) + self.text


def summary(findings: Sequence[Finding]) -> str:
    verdicts = [finding.verdict for finding in findings]
    counts = ((verdicts.count(verdict), verdict) for verdict in ("fault", "warning"))
    found = [f"{count} {verdict}{'s' * (count > 1)}" for count, verdict in counts if count]
    return f"Found {' and '.join(found) or 'nothing wrong'}."

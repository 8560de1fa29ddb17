"""The report of an audit."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from gnncheck.properties.engine.search import Status
from gnncheck.reports.report import Report

_WIDTH = 100


@dataclass(frozen=True, kw_only=True, repr=False)
class AuditReport(Report):
    """What an audit found: a ``Report`` with a result for each rule.

    Attributes:
        account: what was trained on, which sets were scored and where, and what overlaps.
    """

    account: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "account": list(self.account)}

    def __str__(self) -> str:
        if self.error is not None:
            return super().__str__()
        lines = [self.subject, *(_wrapped(line, "  ") for line in self.account), ""]
        for result in self.results:
            status = "FAILED" if result.status is Status.FAILED else result.status.value
            head = f"  {result.law:<13}{status:<14}"
            for finding in result.reason.splitlines():
                lines.append(_wrapped(finding, head, hanging=len(head)))
                head = " " * len(head)
        lines += [_wrapped(f"advice: {each.law}: {each.reason}", "  ") for each in self.advice]
        lines += [_wrapped(f"note: {note}", "  ") for note in self.notes]
        return "\n".join([*lines, "", self.tally])

    __repr__ = __str__

    def to_html(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"

    def _repr_html_(self) -> str:
        return self.to_html()


def _wrapped(text: str, head: str, hanging: int = 4) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=head,
        subsequent_indent=" " * hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )

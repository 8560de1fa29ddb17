"""Marks on the terminal."""

from collections.abc import Sequence
from textwrap import indent

from rich import box
from rich.table import Table
from rich.text import Text

from gnncheck.grading.records.marks import Mark, Result, common_mistakes
from gnncheck.terminal import console

_COMMON_MISTAKES = 5
out = console()


def show(results: Sequence[Result], feedback: bool, notes: Sequence[str]) -> None:
    """Print the marks, and last the notes on the files that were written."""
    if feedback:
        for result in results:
            _show_feedback(result)
    table = Table(
        "name", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for heading in [*(mark.task for mark in results[0].tasks), f"of {results[0].max_score:g}"]:
        table.add_column(Text(heading), justify="right")
    for result in results:
        table.add_row(Text(result.name), *map(_score, result.tasks), f"{result.score:g}")
    # Cut to fit, a name could be taken for another.
    table.width = out.measure(table, options=out.options.update_width(10_000)).maximum
    out.print(table, crop=False)
    for result in results:
        if result.remarks:
            out.print(f"{result.name}: {'; '.join(result.remarks)}", style="yellow")
    if (mistakes := common_mistakes(results)) and not feedback:
        out.print("\nMost common mistakes:")
        for task, why, names in mistakes[:_COMMON_MISTAKES]:
            out.print(f"{len(names):5}  {task}: {why}")
    _show_protections([result.protections for result in results if result.protections])
    for note in notes:
        out.print(note, style="yellow")


def _score(mark: Mark) -> Text:
    style = "yellow" if mark.score or mark.is_waiting else "red"
    if mark.score == mark.max_score:
        style = "green"
    flag = "?" if mark.review else ""
    return Text(mark.shown_score + flag, style)


def _show_feedback(result: Result) -> None:
    for mark in result.tasks:
        if not result.problem and (mark.score < mark.max_score or mark.review):
            out.print(
                f"{result.name}, {mark.task}: {mark.shown_score} of {mark.max_score:g}",
                style="bold",
            )
            out.print(indent(mark.as_text(fold=True), "  "), end="\n\n")


def _show_protections(reports: Sequence[dict[str, object]]) -> None:
    if reports:
        names = [name for name in reports[0] if name != "means"]
        failed = [name for name in names if not all(report[name] for report in reports)]
        out.print(f"\nProtections that held: {', '.join(n for n in names if n not in failed)}.")
        if failed:
            out.print(f"Protections that did NOT hold: {', '.join(failed)}.", style="bold red")

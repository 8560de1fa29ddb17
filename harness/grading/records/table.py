"""Marks on the terminal."""

from collections.abc import Sequence
from textwrap import indent

from rich import box
from rich.table import Table
from rich.text import Text

from gnncheck.grading.records.marks import Mark, StudentMarks, common_mistakes
from gnncheck.terminal import console

_MISTAKES_SHOWN = 5
_UNLIMITED_WIDTH = 10_000
out = console()


def show_marks(results: Sequence[StudentMarks], with_feedback: bool, notes: Sequence[str]) -> None:
    """Print the marks, and last the notes on the files that were written."""
    if with_feedback:
        for result in results:
            _show_feedback(result)
    _show_table(results)
    for result in results:
        if result.remarks:
            out.print(f"{result.name}: {'; '.join(result.remarks)}", style="yellow")
    if not with_feedback:
        _show_common_mistakes(results)
    _show_protections(results)
    for note in notes:
        out.print(note, style="yellow")


def _show_feedback(result: StudentMarks) -> None:
    if result.problem:  # The remarks give the problem once, in place of once for each task.
        return
    for mark in result.tasks:
        if mark.score < mark.max_score or mark.review:
            heading = f"{result.name}, {mark.task}: {mark.outcome}"
            out.print(heading, style="bold")
            out.print(indent(mark.as_text(with_weights=False), "  "), end="\n\n")


def _show_table(results: Sequence[StudentMarks]) -> None:
    table = Table(
        "name", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for mark in results[0].tasks:
        table.add_column(Text(mark.task), justify="right")
    table.add_column(Text(f"of {results[0].max_score:g}"), justify="right")
    for result in results:
        scores = [_coloured_score(mark) for mark in result.tasks]
        table.add_row(Text(result.name), *scores, result.shown_score)
    # The table may be wider than the terminal, since a truncated name could be taken for another.
    unlimited = out.options.update_width(_UNLIMITED_WIDTH)
    table.width = out.measure(table, options=unlimited).maximum
    out.print(table, crop=False)


def _coloured_score(mark: Mark) -> Text:
    if mark.is_not_marked:
        return Text("not marked", "yellow")
    if mark.score == mark.max_score:
        colour = "green"
    elif mark.score or mark.lacks_score:
        colour = "yellow"
    else:
        colour = "red"
    flag = "?" if mark.review else ""
    return Text(mark.shown_score + flag, colour)


def _show_common_mistakes(results: Sequence[StudentMarks]) -> None:
    mistakes = common_mistakes(results)
    if mistakes:
        out.print("\nMost common mistakes:")
    for mistake in mistakes[:_MISTAKES_SHOWN]:
        out.print(f"{len(mistake.students):5}  {mistake.task}: {mistake.why}")


def _show_protections(results: Sequence[StudentMarks]) -> None:
    reports = [result.protections for result in results if result.protections]
    if not reports:
        return
    # "means" is no protection itself, but lists the mechanisms that were used, such as seccomp.
    names = [name for name in reports[0] if name != "means"]
    held = [name for name in names if all(report[name] for report in reports)]
    failed = [name for name in names if name not in held]
    out.print(f"\nProtections that held: {', '.join(held)}.")
    if failed:
        out.print(f"Protections that did NOT hold: {', '.join(failed)}.", style="bold red")

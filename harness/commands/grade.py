"""``gnncheck grade``."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit, progress


def grade(
    assignment: str,
    /,
    *submissions: Path,
    json: Path | None = None,
    csv: Path | None = None,
    html: Path | None = None,
    class_page: Path | None = None,
    gradescope: Path | None = None,
    gradebook: Path | None = None,
    column: str | None = None,
    overrides: Path | None = None,
    late_penalty: str | None = None,
    feedback: bool = False,
    folders: Literal["auto", "class", "student", "canvas"] = "auto",
    timeout: int = 10,
    memory: int = 1024,
    trust: bool = False,
    container: bool = False,
    workers: int = 1,
    scheduler: str | None = None,
) -> Exit:
    """Mark coursework by its behaviour, from one notebook to a whole class.

    Args:
        assignment: `lectures`, an assignment's TOML file or folder, or a practice file.
        submissions: .py and .ipynb files, folders, and bulk zips from Canvas or Moodle.
        json: Write marks and feedback to this file.
        csv: Write a row for each student to this file, or else the filled-in `--gradebook`.
        html: Write a page for each student into this folder.
        class_page: Write the teacher's page to this file: distribution, mistakes, review queue.
        gradescope: Write Gradescope's results for one submission to this file.
        gradebook: Canvas's gradebook export or Moodle's grading worksheet, to be filled in.
        column: The assignment's title or id, if the gradebook has several.
        overrides: A CSV file of name,task,score,comment, which take the place of computed marks.
        late_penalty: The percentage of its score that late work loses, such as 20.
        feedback: Print everyone's feedback, as is done anyway for a single submission.
        folders: Whether a folder or zip holds a class, one student's files, or Canvas's download.
        timeout: Seconds of processor time for each task.
        memory: Megabytes for each task, beyond what torch takes.
        trust: Run students' code even where it cannot be kept from your files.
        container: This machine is thrown away after one student, so closing the files is enough.
        workers: How many submissions to mark at once.
        scheduler: The address of a Dask scheduler, whose workers then do the marking.
    """
    from gnncheck.grading.assignment import load_assignment
    from gnncheck.grading.classroom import Journal, grade_class, make_runner, run_job
    from gnncheck.grading.intake.finding import find_submissions
    from gnncheck.grading.records.gradebooks.reading import read_gradebook
    from gnncheck.grading.records.outputs import Destinations, Outputs
    from gnncheck.grading.records.overrides import (
        read_late_penalty,
        read_overrides,
        require_known_lateness,
        settle,
    )
    from gnncheck.grading.records.storing import locked
    from gnncheck.grading.records.table import show
    from gnncheck.sandbox.linux import can_fork
    from gnncheck.sandbox.policy import Policy

    if not submissions:
        raise InputError("give at least one submission after the assignment")
    # One student's missing file is that student's result, but a mistyped class is no mark of zero.
    missing = [path for path in submissions if not path.exists()]
    for path in missing:
        if path.suffix not in (".py", ".ipynb") or len(missing) == len(submissions):
            raise InputError(f"{path} does not exist")
    if gradebook and not csv:
        raise InputError("--gradebook needs --csv, which names the file for the filled-in copy")
    if column and not gradebook:
        raise InputError("--column needs --gradebook")
    chosen = load_assignment(assignment)
    to = Destinations(json, csv, html, gradescope, class_page)
    tables = [path.resolve() for path in (gradebook, overrides) if path]
    inputs = [*tables, *(path.resolve() for path in [*submissions, *chosen.files])]
    for path in to.paths:
        # Where the file system ignores case, Export.csv is export.csv.
        if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
            raise InputError(f"{path} is an input, and would be overwritten")
    forks = scheduler is not None or can_fork()
    policy = Policy(
        timeout, memory, (*inputs, *to.touched), trust, container=container, forks=forks
    )
    if not forks:
        policy.require_trust()
    runner = make_runner(policy, workers, scheduler)

    book = read_gradebook(gradebook, column, chosen.title) if gradebook else None
    not_work = [*tables, *(set(to.touched) - set(inputs))]
    found = find_submissions(submissions, chosen, folders, not_work, book.roster if book else None)
    if not found:
        raise InputError("there are no submissions in there")
    if book:
        found = book.match(found)
    decided = read_overrides(overrides, chosen, found) if overrides else {}
    if penalty := read_late_penalty(late_penalty or "0"):
        require_known_lateness(found, book)

    outputs, journal = Outputs(chosen, found, to, book), Journal(to.journal, chosen, policy)
    with locked(to.paths):
        with progress(len(found), "checking the assignment") as update, ExitStack() as stack:
            run_job(runner, "verify", chosen)
            stack.callback(outputs.draft)
            for place, result in stack.enter_context(closing(grade_class(found, runner, journal))):
                settle(result, chosen, decided, penalty)
                outputs.add(place, result)
                update(advance=1, description=result.name)
        notes = outputs.finish()
        journal.discard()
    show(outputs.results, feedback or len(found) == 1, notes)
    return Exit.OK

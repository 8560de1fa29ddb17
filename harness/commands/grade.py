"""``gnncheck grade``."""

from contextlib import closing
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
    gradescope: Path | None = None,
    feedback: bool = False,
    folders: Literal["auto", "class", "student"] = "auto",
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
        csv: Write a gradebook to this file.
        html: Write a page for each student into this folder.
        gradescope: Write Gradescope's results for one submission to this file.
        feedback: Print everyone's feedback, as is done anyway for a single submission.
        folders: Whether a folder or zip holds a class, or one student's files.
        timeout: Seconds of processor time for each task.
        memory: Megabytes for each task, beyond what torch takes.
        trust: Run students' code even where it cannot be kept from your files.
        container: This machine is thrown away after one student, so closing the files is enough.
        workers: How many submissions to mark at once.
        scheduler: The address of a Dask scheduler, whose workers then do the marking.
    """
    from gnncheck.grading.assignment import load_assignment
    from gnncheck.grading.classroom import Journal, grade_class, make_runner, run_job
    from gnncheck.grading.outputs import Destinations, Gradebook
    from gnncheck.grading.submissions import find_submissions
    from gnncheck.grading.table import show
    from gnncheck.sandbox.linux import can_fork
    from gnncheck.sandbox.policy import Policy

    if not submissions:
        raise InputError("give at least one submission after the assignment")
    chosen = load_assignment(assignment)
    to = Destinations(json, csv, html, gradescope)
    inputs = [path.resolve() for path in [*submissions, *chosen.files]]
    if clash := [path for path in to.paths if path.is_file() and path.resolve() in inputs]:
        raise InputError(f"{clash[0]} is an input, and would be overwritten")
    written = [path.resolve() for path in [*to.paths, to.journal] if path]
    forks = scheduler is not None or can_fork()
    policy = Policy(timeout, memory, (*inputs, *written), trust, container=container, forks=forks)
    if not forks:
        policy.require_trust()
    runner = make_runner(policy, workers, scheduler)
    found = find_submissions(submissions, chosen, folders, leave_out=set(written) - set(inputs))
    if not found:
        raise InputError("there are no submissions in there")
    book = Gradebook(chosen, [submission.name for submission in found], to)
    journal = Journal(to.journal, chosen, policy)
    with progress(len(found), "checking the assignment") as update:
        run_job(runner, "verify", chosen)
        with closing(book), closing(grade_class(found, runner, journal)) as results:
            for place, result in results:
                book.add(place, result)
                update(advance=1, description=result.name)
    journal.discard()
    show(book.results, feedback or len(found) == 1)
    return Exit.OK

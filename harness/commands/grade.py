"""``gnncheck grade``: marks students' submissions, and writes the marks and the feedback.

An assignment's *data files* are those that its tasks list under `data`. Students' code gets a copy
of them, and must be kept from every other file of the run.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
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
    timeout: int | None = None,
    memory: int | None = None,
    trust: bool = False,
    container: bool = False,
    workers: int = 1,
    scheduler: str | None = None,
) -> Exit:
    """Mark coursework by its behaviour, from one notebook to a whole class.

    Args:
        assignment: `lectures`, an assignment's TOML file or folder, or the .json file that a
            teacher made with `gnncheck assignment practice`.
        submissions: .py and .ipynb files, folders, and bulk zips from Canvas or Moodle.
        json: Write marks and feedback to this file.
        csv: Write a row for each student to this file, or else the filled-in `--gradebook`.
        html: Write a page for each student into this folder.
        class_page: Write the teacher's page to this file, to review answers in groups.
        gradescope: Write Gradescope's results for one submission to this file.
        gradebook: Canvas's gradebook export or Moodle's grading worksheet, to be filled in.
        column: The assignment's title or id, if the gradebook has several.
        overrides: A CSV file of name,task,score,comment, which take the place of computed marks.
        late_penalty: The percentage of its score that late work loses, such as 20 or 10/day.
        feedback: Print everyone's feedback, as is done anyway for a single submission.
        folders: Whether a folder or zip holds a class, one student's files, or Canvas's download.
        timeout: Seconds of processor time for each task: 10, or more if the solution is slow.
        memory: Megabytes for each task: 1024, or more if the solution needs it.
        trust: Run students' code even where it cannot be kept from your files.
        container: Say that this machine is thrown away after one student. File permissions then
            count as enough protection, even where system calls cannot be filtered.
        workers: How many submissions to mark at once.
        scheduler: The address of a Dask scheduler, whose workers then do the marking.
    """
    from gnncheck.grading.assignment.loading import load_assignment
    from gnncheck.grading.classroom import grade_class, make_runner, rehearsed
    from gnncheck.grading.intake.discovery import find_submissions
    from gnncheck.grading.records.destinations import Destinations
    from gnncheck.grading.records.gradebooks.reading import read_gradebook
    from gnncheck.grading.records.journal import Journal
    from gnncheck.grading.records.lateness import late_penalties
    from gnncheck.grading.records.overrides import apply_overrides, read_overrides
    from gnncheck.grading.records.result_files import ResultFiles
    from gnncheck.grading.records.storing import locked
    from gnncheck.grading.records.table import show_marks
    from gnncheck.sandbox.homes import scratch_folder
    from gnncheck.sandbox.linux import can_fork
    from gnncheck.sandbox.policy import Policy

    _require_work(submissions)
    if gradebook and not csv:
        raise InputError("--gradebook needs --csv, which names the file for the filled-in copy")
    if column and not gradebook:
        raise InputError("--column needs --gradebook")
    loaded = load_assignment(assignment).with_limits(timeout, memory)
    destinations = Destinations(json, csv, html, gradescope, class_page)
    spreadsheets = [path.resolve() for path in (gradebook, overrides) if path]
    teachers_files = list(loaded.file_digests)
    data_files = list(loaded.data_digests)
    inputs = spreadsheets + [path.resolve() for path in [*submissions, *teachers_files]]
    outputs = destinations.touched  # The results, their backups and the journal.
    destinations.require_apart_from([*inputs, *data_files])
    _require_none_private(data_files, private=[*spreadsheets, *submissions, *outputs])

    # How the students' code is confined. It must read neither the inputs nor the results.
    secrets = (*inputs, *outputs)
    # Only a forked process can be confined. Without that, the code must be trusted. With a
    # scheduler, the code runs on other machines, so whether this machine can fork does not matter.
    forks = scheduler is not None or can_fork()
    policy = Policy(secrets=secrets, trust=trust, container=container, forks=forks)
    policy = policy.with_limits(timeout, memory)
    if not forks:
        policy.require_trust()
    runner = make_runner(policy, workers, scheduler)

    # Match the work to students, and read the teacher's overrides. Any error here stops the run
    # before anything is marked.
    book = read_gradebook(gradebook, column, loaded.title) if gradebook else None
    # The search for submissions skips the results of earlier runs. But --html may name the very
    # folder that holds the submissions, and that folder must not be skipped.
    not_work = spreadsheets + [path for path in outputs if path not in inputs]
    students = find_submissions(submissions, loaded, folders, not_work, book.roster if book else {})
    if not students:
        raise InputError("there are no submissions in there")
    if book:
        students = book.match(students)
    decisions = read_overrides(overrides, loaded, students) if overrides else {}
    penalties = late_penalties(late_penalty, students, book, decisions)

    files = ResultFiles(loaded, students, destinations, book, decisions)
    with locked(destinations.paths), scratch_folder() as scratch:
        if scheduler is None:  # A cluster's workers may not see this machine's folders.
            policy = replace(policy, scratch=scratch)
        # The journal keeps finished marks, so that the next run need not mark them again.
        journal = Journal(destinations.journal, loaded, policy)
        with progress(len(students), "checking the assignment") as update:
            # The rehearsal checks that the teacher's solution gets full marks, and sets each task's
            # limits from the solution's time and memory.
            loaded = rehearsed(loaded, runner, journal)
            files.assignment = loaded
            try:
                with closing(grade_class(loaded, students, runner, journal)) as results:
                    for result in results:
                        apply_overrides(result, loaded, decisions, penalties[result.name])
                        files.add(result)
                        update(advance=1, description=result.name)
            finally:
                files.draft()  # A run that breaks off leaves all the marks so far.
        notes = files.finish()
        journal.tidy()
    show_marks(files.results, with_feedback=feedback or len(students) == 1, notes=notes)
    return Exit.OK


def _require_none_private(data_files: Sequence[Path], private: Sequence[Path]) -> None:
    """Raise InputError if a data file is one of the ``private`` paths, or lies below one."""
    private_paths = {path.resolve() for path in private}
    for file in data_files:
        if not private_paths.isdisjoint([file, *file.parents]):
            raise InputError(f"`data` would show students {file}, which is others' work or marks")


def _require_work(paths: Sequence[Path]) -> None:
    if not paths:
        raise InputError("give at least one submission after the assignment")
    # A single missing file is reported in that student's marks. But if a whole folder or zip is
    # missing, or everything is, the path was mistyped, and nobody should get a zero for that.
    missing = [path for path in paths if not path.exists()]
    all_are_missing = len(missing) == len(paths)
    for path in missing:
        is_one_file = path.suffix in (".py", ".ipynb")
        if all_are_missing or not is_one_file:
            raise InputError(f"{path} does not exist")

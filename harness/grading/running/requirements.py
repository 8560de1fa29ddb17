"""Sees whether a call runs the code that a task requires."""

from dataclasses import dataclass
from functools import partial

from gnncheck.grading.running.arguments import unpack_all
from gnncheck.grading.running.executor import Subject
from gnncheck.grading.running.libraries import LibraryWatcher


@dataclass(frozen=True)
class RunsCode:
    """Says whether a subject's call runs a function, class or module that the pattern names."""

    pattern: str

    def __call__(self, subject: Subject) -> bool:
        call = partial(subject.invoke, subject.instance, unpack_all(subject.request.arguments))
        # The watcher reports whatever it is told to watch for as "forbidden".
        return bool(LibraryWatcher([self.pattern]).watch(call)["forbidden"])

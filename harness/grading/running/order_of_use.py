"""Sees in which order a layer uses its parameters, which seldom depends on how it is written."""

from torch import nn

from gnncheck.grading.running.arguments import unpack_all
from gnncheck.grading.running.executor import Subject
from gnncheck.instruments.recorder import Operation, Recorder


def order_of_use(subject: Subject) -> list[str]:
    """The names of the parameters that a call of the subject's layer reads, by their first use."""
    if not isinstance(subject.instance, nn.Module):
        return []
    waiting = dict(subject.instance.named_parameters())
    used: list[str] = []

    def note(operation: Operation) -> None:
        used.extend(name for name in waiting if name in operation.sources)
        for name in waiting.keys() & operation.sources:
            del waiting[name]

    with Recorder(note) as recorder:
        for name, parameter in waiting.items():
            recorder.mark(parameter, name)
        subject.invoke(subject.instance, unpack_all(subject.request.arguments))
    return used

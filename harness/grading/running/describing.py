"""Reads the equation of a student's or the teacher's function or layer, and lists its steps.

This runs in the process of that code, which is a sandbox for a student's.

A *step* is one ingredient of the equation in words, such as "applies ReLU". Steps that depend only
on how the code is written, such as whether weights are fused, are left out. A step's *kind*, such
as "an activation", is what a student may be told of a step that only the solution takes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from gnncheck.equations.describing import equation_of
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Neighbourhood, Reach, Scope, Term, walk
from gnncheck.equations.verifying import verified_terms
from gnncheck.grading.running.arguments import unpack_all
from gnncheck.grading.running.executor import Subject
from gnncheck.grading.running.own_code import own_functions
from gnncheck.inference.binding import bind
from gnncheck.properties.engine.devices import one_thread, quietly

#: The kind of a step that other weights could make up for.
CONSTANT_FACTOR = "a constant factor"
_NEIGHBOURS = {
    Reach.NONE: "the node itself",
    Reach.IN: "the nodes that send to a node",
    Reach.OUT: "the nodes that a node sends to",
    Reach.EITHER: "the neighbours in both directions",
    Reach.GRAPH: "all nodes of a graph",
    Reach.BATCH: "all nodes of the batch",
}
#: How an equation's text names a line of code. In a notebook, it counts through all the cells.
_SOURCE = re.compile(r"\S+\.(py|ipynb):\d+")
_DEGREES = {Reach.IN: "in-degree", Reach.OUT: "out-degree"}
_POWERS = {
    1: "multiplies by",
    -1: "divides by",
    0.5: "multiplies by the root of",
    -0.5: "divides by the root of",
}


@dataclass(frozen=True)
class Describe:
    """Called where a definition runs, it gives the equation as `text` and `mathml`, and `steps`.

    Each step is a list of its words, its kind and its place in the code. `steps` is None if a part
    of the equation could not be read. If no part could be read, the call gives None.

    Attributes:
        is_directed: whether the direction of an edge matters to the task.
    """

    is_directed: bool

    def __call__(self, subject: Subject) -> dict[str, Any] | None:
        example = tuple(unpack_all(subject.request.arguments).values())
        model = bind(subject.instance, {"example": example})
        with quietly(0, model.caller.device), one_thread():
            verified = verified_terms(model)
        if all(isinstance(each, t.Unread) for each in verified.outputs.values()):
            return None
        equation = equation_of(model, use_catalogue=False)

        places = _places(subject.definition)
        # The notes tell how the equation was checked, which a student could take for a verdict.
        text = str(replace(equation, notes=()))
        text = _SOURCE.sub(lambda source: _line_of(source[0], subject.definition), text)

        steps = None
        if verified.has_no_unread_part:
            steps = []
            for term in walk(verified.outputs.values()):
                source = verified.source_lines.get(term, "").rpartition("/")[2]
                place = places.get(source, "")
                steps += [[words, kind, place] for words, kind in self._steps_of(term)]
        return {"text": text, "mathml": equation._mathml(), "steps": steps}

    def _steps_of(self, term: Term) -> Iterator[tuple[str, str]]:
        """The words and the kind of each step that this one term takes, without its operands."""
        # A term that follows from the edges alone, or that is the same everywhere, is no step.
        if term.depends_only_on_edges or term.scope is Scope.CONSTANT:
            return
        match term:
            case t.Apply() | t.AlongAxis() if not term.function.startswith("dropout"):
                slopes = [f"{each:g}" for each in term.settings if isinstance(each, float)]
                words = " with ".join([f"applies {term.function}", *slopes[:1]])
                is_on_each_entry = isinstance(term, t.Apply)
                yield words, "an activation" if is_on_each_entry else "a step across the features"
            case t.Aggregate():
                words = f"takes the {term.reduction} over {self._nodes(term.neighbourhood)}"
                yield words, "an aggregation"
            case t.Pool():
                yield f"takes the {term.reduction} over {_NEIGHBOURS[term.reach]}", "an aggregation"
            case t.Softmax():
                yield from self._softmax(term)
            case t.Product():
                yield from self._factors(term)
            case t.MLP():
                for inner in walk([term.body]):
                    if isinstance(inner, t.Apply | t.AlongAxis):
                        yield from self._steps_of(inner)

    def _softmax(self, term: t.Softmax) -> Iterator[tuple[str, str]]:
        kind = "a normalisation of the edges' scores"
        if term.over == "i":  # Of an edge's ends, "i" is the receiver and "j" the sender.
            yield "takes a softmax for each sender, over those it sends to", kind
        else:
            yield f"takes a softmax over {self._nodes(term.neighbourhood)}", kind
        yield f"has {term.size} attention score{'' if term.size == 1 else 's'} for each edge", kind

    def _factors(self, term: t.Product) -> Iterator[tuple[str, str]]:
        """The steps of a product: a constant factor, and each scaling by a degree."""
        if abs(term.coefficient) != 1:
            yield f"multiplies by {abs(term.coefficient):.3g}", CONSTANT_FACTOR
        for factor, power in zip(term.operands, term.powers, strict=True):
            if degree := self._degree(factor):
                verb = _POWERS.get(power, f"multiplies by the power {power:g} of")
                yield f"{verb} {degree}", "a scaling by a degree"

    def _degree(self, factor: Term) -> str | None:
        """Such as "the sender's degree plus 1", if the factor is a count of neighbours."""
        parts = walk([factor])
        counts = [each for each in parts if isinstance(each, t.Aggregate)]
        if not factor.depends_only_on_edges or len(counts) != 1:
            return None
        reach, counts_itself = counts[0].neighbourhood
        if reach not in (Reach.IN, Reach.OUT, Reach.EITHER):
            return None
        is_the_senders = isinstance(factor, t.AtEnd) and factor.end == "j"
        whose = "the sender's" if is_the_senders else "the receiver's"
        degree = _DEGREES.get(reach, "degree") if self.is_directed else "degree"
        # What is added to the count: 1 for the node itself, and any number in a sum.
        sums = [each for each in parts if isinstance(each, t.Sum)]
        numbers = [each for added in sums for each in added.operands if isinstance(each, t.Number)]
        added = round(counts_itself + sum(each.value for each in numbers), 3)
        return f"{whose} {degree}" + (f" plus {added:g}" if added else "")

    def _nodes(self, neighbourhood: Neighbourhood) -> str:
        reach, with_itself = neighbourhood
        if reach not in (Reach.IN, Reach.OUT, Reach.EITHER):
            return _NEIGHBOURS[reach]
        nodes = _NEIGHBOURS[reach] if self.is_directed else "the neighbours"
        return f"{nodes} and the node itself" if with_itself else nodes


def _places(definition: Any) -> dict[str, str]:
    """Maps "file:line" to the place in words and the code, for each line of the student's."""
    places = {}
    for own in own_functions(definition):
        file = own.code.co_filename.rpartition("/")[2]
        for line, code in enumerate(own.lines, own.code.co_firstlineno):
            places[f"{file}:{line}"] = f"{own.place(line)}: `{code.partition(' #')[0].strip()}`"
    return places


def _line_of(source: str, definition: Any) -> str:
    """The place of a "file:line", or ``source`` itself if it is in none of the student's files."""
    file, _, line = source.rpartition(":")
    for own in own_functions(definition):
        if PurePath(own.code.co_filename).name == PurePath(file).name:
            return own.place(int(line))
    return source

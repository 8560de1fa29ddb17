"""Turns a ``Transcript`` into plain data for a practice file, and back.

With a practice file, students mark their own work without the solution's code. Marking must find
which number in the student's weights stands for which number in the solution's. A transcript makes
that possible. It lists some calls of the solution, called *rounds*, each with the values in the
weights and the outputs and gradients that those gave. The student's layer repeats the rounds.

An *entry* is one number of the weights. An *unknown* is an entry that has an effect, or several
entries that are only added together. The stored data is a list of these six items, and must not
change, since released practice files hold it:

1. The name and shape of each weight.
2. ``unknown_of_entry``: for each entry, the unknown that it belongs to, or ``UNUSED``.
3. ``lead_entries``: for each unknown, the entry that holds its value.
4. ``optional``: the names of the weights that a student's layer may lack, which are the biases.
5. ``rounds``: the calls by which the unknowns are paired.
6. ``rounds_for_optional``: the calls by which the biases are paired afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gnncheck.compare.side import CannotRun, Run, Weight
from gnncheck.compare.transcript import Round, Transcript
from gnncheck.compare.unknowns import UNUSED, Unknowns
from gnncheck.grading.running.plain import from_plain, to_plain
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON
from gnncheck.reference.graphs.graph import Array


def transcript_to_plain(transcript: Transcript) -> Any:
    unknowns = transcript.unknowns
    return to_plain(
        [
            [(weight.name, weight.shape) for weight in unknowns.side.weights],
            unknowns.unknown_of_entry,
            unknowns.lead_entries,
            transcript.optional,
            _compact(transcript.rounds),
            _compact(transcript.rounds_for_optional),
        ]
    )


def transcript_from_plain(stored: Any) -> Transcript:
    shapes, unknown_of_entry, lead_entries, optional, rounds, for_optional = from_plain(stored)
    unknowns = Unknowns(
        _AbsentSide([Weight(name, shape) for name, shape in shapes]),
        unknown_of_entry,
        lead_entries,
        # A factor scales an unknown's value, as -1 does for a weight of the opposite sign. Matching
        # tries such factors only on the student's side, so the solution's are all 1.
        factors=np.ones(len(lead_entries)),
        # Repeating the rounds does not read this mask, so an estimate will do.
        had_gradient=unknown_of_entry != UNUSED,
    )
    return Transcript(
        unknowns,
        optional,
        rounds=[Round(*each) for each in rounds],
        rounds_for_optional=[Round(*each) for each in for_optional],
    )


def _compact(rounds: Sequence[Round]) -> list[tuple[int, Array, Array, Array]]:
    """The rounds as tuples, with outputs and gradients in float32.

    The values of the weights keep all their digits, since two that differ must not become equal.
    """
    return [
        (call_number, values, outputs.astype(np.float32), gradient.astype(np.float32))
        for call_number, values, outputs, gradient in rounds
    ]


@dataclass(frozen=True)
class _AbsentSide:
    """Stands for the layer behind a stored transcript. It has that layer's shapes, and no code."""

    weights: Sequence[Weight]
    epsilon: float = FLOAT32_EPSILON

    def run(self, flat_weights: Array, call_number: int, *, gradient: bool) -> Run:
        raise CannotRun("only its transcript was kept")

"""Turns a ``Transcript`` into plain data for a practice file, and back.

A transcript lists some calls of a layer, called *rounds*: the values in its weights, and the
outputs and gradients that they gave. It also describes the layer's *unknowns*, which are the
numbers in its weights that are to be paired. Released practice files hold this data, so its layout
must not change.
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
        factors=np.ones(len(lead_entries)),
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

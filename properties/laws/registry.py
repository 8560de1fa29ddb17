"""The table of all laws by name: the built-in ones, and those that users register."""

from gnncheck.properties.engine.law import Law
from gnncheck.properties.laws import (
    agreement,
    backward,
    locality,
    purity,
    robustness,
    samples,
    symmetry,
    training,
    usage,
    uses_graph,
)
from gnncheck.properties.laws.geometry import continuity, forces, motions, periodic
from gnncheck.properties.laws.power import separation, ties
from gnncheck.reference.errors import InputError, did_you_mean

_BUILT_IN = (
    symmetry.PERMUTATION,
    symmetry.EDGE_ORDER,
    symmetry.BATCHING,
    robustness.ANY_GRAPH,
    robustness.FINITE,
    robustness.GRADIENTS,
    purity.DETERMINISTIC,
    purity.STATELESS,
    purity.INPUTS_UNCHANGED,
    robustness.TRAINABLE,
    training.TRAINING,
    backward.BACKWARD,
    uses_graph.USES_GRAPH,
    usage.USES_WEIGHTS,
    usage.USES_INPUTS,
    usage.RESET,
    symmetry.KEY_ORDER,
    samples.SAMPLE_ORDER,
    motions.ROTATION,
    motions.REFLECTION,
    motions.TRANSLATION,
    forces.FORCES,
    continuity.CONTINUITY,
    periodic.PERIODIC,
    symmetry.SPARSE_FORMAT,
    purity.RELOAD,
    locality.LOCALITY,
    locality.SUBGRAPH,
    agreement.SAME,
    agreement.EQUIVALENT,
    separation.INJECTIVE,
    ties.MEAN_LIKE,
    ties.MAX_LIKE,
    separation.REACHES_WL,
    ties.BOUNDED_BY_WL,
)
#: In the order of a report.
LAWS: dict[str, Law] = {law.name: law for law in _BUILT_IN}


def register(*laws: Law) -> None:
    """Make laws known by name. A law of yours may be redefined, a built-in one may not."""
    for new in laws:
        if any(new.name == law.name for law in _BUILT_IN):
            raise InputError(f"{new.name!r} is a built-in law: choose another name")
        LAWS[new.name] = new


def find_law(name: str | Law) -> Law:
    if isinstance(name, Law):
        return name
    if not isinstance(name, str):
        raise InputError(f"{getattr(name, '__name__', name)} is no law: add @gnncheck.law to it")
    if name not in LAWS:
        guess = did_you_mean(name, LAWS)
        raise InputError(f"unknown law {name!r}.{guess} The laws are: {', '.join(LAWS)}")
    return LAWS[name]


def known_laws() -> list[Law]:
    """All laws, in the order in which their remedies apply.

    When a law fails, its *remedy* changes the setup of the other laws, such as by turning dropout
    off, so that they do not fail for the same reason. ``stateless`` comes first, or a model that
    keeps state would also fail ``deterministic``.
    """
    return sorted(LAWS.values(), key=lambda law: law is not purity.STATELESS)

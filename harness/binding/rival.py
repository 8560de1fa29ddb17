"""Binds the second model of ``gnncheck.same``, so that both answer the same graphs alike."""

from typing import Any

import torch

from gnncheck.binding.probing import bind, name_of
from gnncheck.binding.replica import Replica
from gnncheck.binding.subject import BoundModel
from gnncheck.reference.errors import InputError


def bind_rival(subject: BoundModel, model: Any) -> None:
    rival = bind(model, subject.options, like=subject.caller.plan)
    if list(rival.layouts) != list(subject.layouts) or not rival.schema.describes(subject.probe):
        raise InputError(
            f"cannot compare {subject.name} with {name_of(model)}: one has {subject.describe()}, "
            f"and the other {rival.describe()}. Wrap one in a function with the other's signature"
        )
    subject.rival = rival
    del subject.lacks["rival"]
    # A rewrite may fold weights in float32, so agreement can be no closer than that allows.
    subject.precise_epsilon = rival.precise_epsilon = None
    subject.own_epsilon = max(subject.own_epsilon, rival.own_epsilon)
    subject.rounds_at_random |= rival.rounds_at_random
    if not _same_weights(subject.master, rival.master):
        subject.lacks["free weights"] = "the same noise would mean different things to the two"


def _same_weights(first: Replica, second: Replica) -> bool:
    """Equal values could be chance, as with zero biases in another order, so names count too."""
    mine, theirs = (list(replica.root.named_parameters()) for replica in (first, second))
    return len(first.weights) == len(mine) == len(theirs) == len(second.weights) and all(
        (a.endswith(b) or b.endswith(a))
        and x.requires_grad == y.requires_grad
        and torch.equal(x.cpu(), y.cpu())
        for (a, x), (b, y) in zip(mine, theirs, strict=True)
    )

"""Sets a model beside the same target at a git revision, with the same weights on both sides."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gnncheck.checking.checker import Checker
from gnncheck.checking.two_models import Other
from gnncheck.loading.revisions import Revision
from gnncheck.properties.engine.law import Law
from gnncheck.properties.laws.agreement import EQUIVALENT
from gnncheck.reports.report import Result


class RevisionChecker(Checker):
    """Names the old side's lines by their revision, and not by a temporary folder."""

    def __init__(self, revision: Revision, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._revision = revision

    def result(self, law: Law) -> Result:
        return self._shown(super().result(law))

    def _shown(self, result: Result) -> Result:
        """The result with each path in the temporary folder written as in ``HEAD:net.py``."""
        shown, found = self._revision.shown, result.counterexample
        if found is not None:
            found = replace(
                found,
                message=shown(found.message),
                notes=[shown(note) for note in found.notes],
                other_source=found.other_source and shown(found.other_source),
                source=found.source and shown(found.source),
            )
        advice = [self._shown(each) for each in result.advice]
        return replace(result, reason=shown(result.reason), counterexample=found, advice=advice)


def earlier_version(
    model: Any, revision: Revision, target: str, seed: int, weight_map: Any, is_checkpoint: bool
) -> tuple[Other, str]:
    """The old model, with the law that compares the two, and code that builds it as ``other``.

    If the weights kept their names and shapes, the old model gets the new one's by name, as from a
    checkpoint. The law is then ``SAME``, the default of ``Other``, so two weights that have changed
    roles are a difference. Otherwise the law is ``EQUIVALENT``, whose check pairs the weights by
    ``weight_map`` or by a search.

    ``is_checkpoint`` says that the weights of ``model`` were loaded from a file.
    """
    old = revision.load(target, seed)
    lines = [
        "from gnncheck.loading.revisions import load_at_revision",
        f"other = load_at_revision({target!r}, {revision.name!r}, {seed})",
    ]
    new_state, old_state = _state(model), _state(old)
    if weight_map is not None or new_state is None or old_state is None:
        return Other(old, EQUIVALENT, weight_map), "\n".join(lines)

    # A buffer that no seed changes is part of the code, and copying it would hide a change to it.
    # But a checkpoint decides every buffer that it holds.
    reseeded = {} if is_checkpoint else _state(revision.load(target, seed + 1)) or {}
    fixed = [name for name, tensor in old_state.items() if _is_fixed(name, tensor, reseeded)]
    copied = {name: tensor for name, tensor in old_state.items() if name not in fixed}
    has_same_shapes = all(
        name in new_state and new_state[name].shape == tensor.shape
        for name, tensor in copied.items()
    )
    added_names = new_state.keys() - old_state.keys()
    has_new_weights = any(isinstance(new_state[name], nn.Parameter) for name in added_names)
    if has_new_weights or not has_same_shapes:
        return Other(old, EQUIVALENT), "\n".join(lines)

    for name, tensor in copied.items():
        tensor.data.copy_(new_state[name].data)
    lines.append(_code_that_copies_weights(model, fixed))
    return Other(old), "\n".join(lines)


def _code_that_copies_weights(model: Any, left_out: list[str]) -> str:
    """A line of Python that loads the state of ``model`` into ``other``, but for some names."""
    owner = "" if isinstance(model, nn.Module) else ".__self__"  # The module of a method.
    state = f"model{owner}.state_dict()"
    if left_out:
        state = f"{{name: each for name, each in {state}.items() if name not in {left_out}}}"
    return f"other{owner}.load_state_dict({state}, strict=False)"


def _state(model: Any) -> dict[str, Tensor] | None:
    """The dense tensors of the model's state dict, by name and not copied.

    It is None unless the model is a module, or a method of one, with no lazy weights left.
    """
    owner = getattr(model, "__self__", model)
    if not isinstance(owner, nn.Module) or any(map(nn.parameter.is_lazy, owner.parameters())):
        return None
    state = owner.state_dict(keep_vars=True).items()
    return {name: each for name, each in state if _is_dense(each)}


def _is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided


def _is_fixed(name: str, tensor: Tensor, reseeded: dict[str, Tensor]) -> bool:
    """Whether it is a constant: not trained, and the same in ``reseeded``, another seed's state."""
    is_statistic = name.endswith(("running_mean", "running_var", "num_batches_tracked"))
    if tensor.requires_grad or is_statistic:
        return False
    return name in reseeded and torch.equal(tensor, reseeded[name])

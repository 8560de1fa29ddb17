"""Notices where a model's control flow may depend on its features or weights.

An equation is worked out from the torch operations of one call. If the code runs
``if x.max() > 1:`` or ``x[x > 0]``, then other features could give other operations, and the
equation must be tested with more care.

A ``Step`` is a recorded torch operation, and a ``Snapshot`` is a recorded tensor. The
``TensorStore`` knows which *terms*, or expressions of the equation, each tensor holds. *Data* is
whatever depends on features or weights, and not on the edges alone.
"""

from gnncheck.equations.translating.tape import Snapshot, Step
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree.terms import Weight, walk

#: The operations by which a whole tensor leaves torch.
_TENSOR_EXITS = {"numpy", "tolist", "array"}
#: All operations by which values leave torch. ``local_scalar_dense`` is ``item()`` or ``bool()``.
_EXITS = {*_TENSOR_EXITS, "local_scalar_dense", "equal", "allclose"}
#: The operations that may choose entries by a mask. The mask does not appear in the equation.
_SELECTIONS = {"index", "index_put", "masked_select", "nonzero"}


class Branches:
    """What the steps of one call show of its control flow.

    Attributes:
        may_depend_on_data: with other features or weights, the same graph might take other steps.
        source_lines: an ordered set of the lines of code at which such a branch may be taken.
        works_outside_torch: whole tensors left torch, so the steps show only part of the work.
    """

    def __init__(self, store: TensorStore) -> None:
        self._store = store
        self.may_depend_on_data = False
        self.source_lines: dict[str, None] = {}
        self.works_outside_torch = False

    def watch(self, step: Step) -> None:
        store = self._store
        if step.name in _TENSOR_EXITS:
            self.works_outside_torch = True
        if step.name in _EXITS and store.step_has_features_or_weights:
            # The values may decide a branch, or come back later in a new tensor.
            for tensor in step.inputs:
                store.escaped.update(dict.fromkeys(store.terms_in(tensor)))
            self._note_branch(step, deciding=step.inputs)
        # A masked write becomes an if-else in the equation, which then covers both cases.
        if step.name in _SELECTIONS and not is_masked_write(store, step):
            masks = [each for each in step.inputs if _is_mask_of_data(store, each, step)]
            self._note_branch(step, deciding=masks)

    def _note_branch(self, step: Step, deciding: list[Snapshot]) -> None:
        """Record that the values of these tensors may decide what the code does next."""
        is_the_models_step = bool(step.source)  # A step with no source line was made by gnncheck.
        if not deciding or not is_the_models_step:
            return
        self.may_depend_on_data = True

        # Code often asserts that node or edge types are in range, which is not worth a warning.
        # Such a test involves only single numbers, so a line is listed only if a weight or a vector
        # of features went into the deciding values.
        terms = walk(term for tensor in deciding for term in self._store.terms_in(tensor))
        if any(isinstance(term, Weight) or term.shape for term in terms):
            self.source_lines[step.source] = None


def is_masked_write(store: TensorStore, step: Step) -> bool:
    """Whether the step is ``x[mask] = number``, with a mask of data whose term is known."""
    match step.name, step.args:
        # The optional fourth argument is ``accumulate``.
        case "index_put", (
            [_, [Snapshot() as mask], value] | [_, [Snapshot() as mask], value, False]
        ):
            has_term = mask in store.codes
            return has_term and _is_mask_of_data(store, mask, step) and value.array.size == 1
    return False


def _is_mask_of_data(store: TensorStore, tensor: Snapshot, step: Step) -> bool:
    is_mask = tensor.array.dtype == bool or step.name == "nonzero"
    return is_mask and store.has_features_or_weights(tensor)

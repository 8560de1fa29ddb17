"""JAX's arrays and pytrees, and jraph's ``GraphsTuple``."""

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gnncheck.frameworks.protocol import Backend, NoGradients
from gnncheck.reference.graphs.graph import Array
from gnncheck.unimported import stand_in

#: ``jax_interpreter`` runs JAX's programs in NumPy, and relies on JAX's internals. This is the
#: first version for which those are not known. pyproject.toml has the same cap.
FIRST_UNKNOWN_VERSION = (0, 13)

# A stand-in answers isinstance() as the named class would, without importing its library.
_NnxModule = stand_in("flax.nnx", "Module")
#: NNX keeps these by reference, so an object that is found at two paths is shared, not copied.
_NNX_REFERENCES = stand_in("flax.nnx", "Pytree"), stand_in("flax.nnx", "Variable")
_EquinoxModule = stand_in("equinox", "Module")


@dataclass(frozen=True)
class _Pullback:
    """The vector-Jacobian product of ``function``, as a function that JAX can trace.

    Call it with the function's ``num_arrays`` arguments, followed by a cotangent for each float
    array of the result. It is a frozen dataclass so that equal pullbacks share a cached trace.
    """

    function: Callable[..., Any]
    num_arrays: int

    def __call__(self, *given: Any) -> Any:
        import jax

        arrays = given[: self.num_arrays]
        cotangents = given[self.num_arrays :]

        def of_floats(*floats: Any) -> list[Any]:
            remaining = iter(floats)
            arguments = [next(remaining) if _is_float(each) else each for each in arrays]
            result = self.function(*arguments)
            return [jax.numpy.asarray(each) for each in filter(_is_float, jax.tree.leaves(result))]

        outputs, pullback = jax.vjp(of_floats, *filter(_is_float, arrays))
        pairs = zip(cotangents, outputs, strict=True)
        return pullback([cotangent.astype(output.dtype) for cotangent, output in pairs])


def _is_float(value: Any) -> bool:
    import jax.numpy as jnp

    return hasattr(value, "dtype") and bool(jnp.issubdtype(value.dtype, jnp.floating))


def _is_typed_key(value: Any) -> bool:
    import jax

    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _identities(owner: Any) -> Iterator[Hashable]:
    """Yield an identity for each leaf of a pytree. Leaves with equal ones are one shared weight.

    It is the id of the nearest NNX object around the leaf, and the leaf's place in that object.

    One array at two places of a plain pytree is two weights, since JAX would train them apart.
    """
    import jax

    def is_inner_reference(node: Any) -> bool:
        return node is not owner and isinstance(node, _NNX_REFERENCES)

    for place, child in enumerate(jax.tree.leaves(owner, is_leaf=is_inner_reference)):
        if is_inner_reference(child):
            yield from _identities(child)
        else:
            yield id(owner), place


class Jax(Backend):
    """The backend for JAX.

    An ``interpreter`` runs calls in NumPy, to avoid compiling for each shape. Without one, JAX
    itself runs each call. The interpreter is the *shortcut* that ``without_shortcuts`` turns off.

    ``Backend`` documents the attributes and methods. A *key* in a method's name is a PRNG key.
    """

    name = "jax"
    graph_type = stand_in("jraph", "GraphsTuple")
    roles = {  # noqa: RUF012
        "senders": "edge_index",
        "receivers": "edge_index",
        "n_node": "n_node",
        "n_edge": "n_edge",
        "nodes": "node",
        "edges": "edge",
        "globals": "graph",
    }
    array_type = stand_in("jax", "Array")
    unserved = {"inputs_unchanged": "JAX's arrays cannot be written into"}  # noqa: RUF012
    imports = {  # noqa: RUF012
        "jnp.array(": "import jax.numpy as jnp",
        "jraph.GraphsTuple(": "import jraph",
    }

    def __init__(self, interpreter: Any = None, notes: Sequence[str] = ()) -> None:
        self._interpreter = interpreter
        self.takes_shortcuts = interpreter is not None
        self.notes = notes

    def unpack(self, graph: Any) -> dict[str, Any]:
        return dict(graph._asdict())

    def pack(self, **parts: Any) -> Any:
        return self.graph_type.real()(**parts)

    def to_numpy(self, array: Any) -> Array:
        values = np.asarray(array)
        return values.astype(np.float32) if values.dtype.name == "bfloat16" else values

    def from_numpy(self, values: Array) -> Any:
        import jax

        return jax.device_put(values)

    def graph_code(self, parts: Mapping[str, str]) -> str:
        return f"jraph.GraphsTuple({', '.join(f'{name}={code}' for name, code in parts.items())})"

    def array_code(self, values: str, dtype: str) -> str:
        return f"jnp.array({values}, dtype={dtype!r})"

    def flatten(self, value: Any) -> tuple[list[tuple[str, Any]], Any]:
        """The leaves and the nesting. A typed PRNG key is replaced by its raw integers."""
        import jax

        found, treedef = jax.tree_util.tree_flatten_with_path(value)
        leaves = []
        generators = []  # The place of each key, and the algorithm that it is for.
        for place, (path, leaf) in enumerate(found):
            if _is_typed_key(leaf):
                generators.append((place, jax.random.key_impl(leaf)))
                leaf = jax.random.key_data(leaf)
            leaves.append((jax.tree_util.keystr(path), leaf))
        return leaves, (treedef, tuple(generators))

    def unflatten(self, nesting: Any, leaves: Sequence[Any]) -> Any:
        import jax

        treedef, generators = nesting
        leaves = list(leaves)
        for place, generator in generators:
            if isinstance(leaves[place], jax.Array | np.ndarray):
                leaves[place] = jax.random.wrap_key_data(leaves[place], impl=generator)
        return jax.tree.unflatten(treedef, leaves)

    def identities(self, value: Any) -> list[Hashable]:
        return list(_identities(value))

    def key_places(self, value: Any) -> set[int]:
        import jax

        return {place for place, leaf in enumerate(jax.tree.leaves(value)) if _is_typed_key(leaf)}

    def may_be_key(self, values: Array) -> bool:
        import jax

        if values.dtype != np.uint32:
            return False
        return bool(values.shape[-1:] == jax.eval_shape(jax.random.PRNGKey, 0).shape)

    def as_key(self, array: Any) -> Any:
        import jax

        return jax.random.wrap_key_data(array)

    def run(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        with _wide_enough_for(arrays):
            if self._interpreter is None:
                return super().run(function, arrays)
            if not self.takes_shortcuts:
                return self._interpreter.run_on_xla(function, arrays)
            result = self._interpreter.run(function, arrays)
        self.epsilon = self._interpreter.epsilon
        return result

    @contextmanager
    def without_shortcuts(self) -> Iterator[None]:
        before = self.takes_shortcuts
        self.takes_shortcuts = False
        try:
            yield
        finally:
            self.takes_shortcuts = before

    def gradients(
        self, function: Callable[..., Any], arrays: Sequence[Array], cotangents: Sequence[Array]
    ) -> Sequence[Array | None]:
        import jax

        pullback = _Pullback(function, len(arrays))
        given = [*arrays, *cotangents]
        needs_values = jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError
        try:
            gradients = list(map(self.to_numpy, self.run(pullback, given)))
        except needs_values as error:
            raise NoGradients("the function takes its floats out of JAX") from error
        # For an input that the result does not depend on, torch gives None and JAX gives zeros.
        # Only a trace can tell such zeros from a gradient that happens to be zero.
        if self._interpreter is None:
            are_reached = [bool(each.any()) for each in gradients]
        else:
            with _wide_enough_for(arrays):
                # For each gradient, whether it is computed from the cotangents, which come last.
                are_reached = self._interpreter.depends_on_last(pullback, given, len(cotangents))
        if are_reached is None:  # The function cannot be traced.
            return gradients
        pairs = zip(gradients, are_reached, strict=True)
        return [gradient if is_reached else None for gradient, is_reached in pairs]

    def for_one_model(self) -> "Jax":
        """A backend with an interpreter of its own, or with none if this JAX is too new for it."""
        import jax

        if jax.__version_info__ >= FIRST_UNKNOWN_VERSION:
            cap = ".".join(map(str, FIRST_UNKNOWN_VERSION))
            note = (
                f"JAX {jax.__version__} is newer than gnncheck knows, so XLA compiled for every "
                f"shape, which is slow: install 'jax<{cap}' for a quick check"
            )
            return Jax(notes=[note])

        from gnncheck.frameworks.jax_interpreter import Interpreter

        return Jax(Interpreter())

    def for_inference(self, model: Any) -> Any:
        if isinstance(model, _EquinoxModule):
            return sys.modules["equinox"].nn.inference_mode(model)
        if isinstance(model, _NnxModule):
            model = sys.modules["flax.nnx"].clone(model)  # Its shared layers stay shared.
            model.eval()
        return model


def _wide_enough_for(arrays: Sequence[Array]) -> AbstractContextManager[Any]:
    """A context with 64-bit floats switched on, if any array needs them. JAX has them off."""
    import jax

    has_doubles = any(each.dtype == np.float64 for each in arrays)
    return jax.enable_x64(True) if has_doubles else nullcontext()

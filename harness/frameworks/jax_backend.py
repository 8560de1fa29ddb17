"""JAX's arrays and pytrees, and jraph's ``GraphsTuple``."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gnncheck.frameworks.protocol import Backend, NoGradients, map_leaves
from gnncheck.reference.graphs.graph import Array
from gnncheck.unimported import stand_in

_NnxModule = stand_in("flax.nnx", "Module")
_EquinoxModule = stand_in("equinox", "Module")


@dataclass(frozen=True)
class _Pullback:
    """Takes the arrays of a function and then the cotangents of its result."""

    function: Callable[..., Any]
    num_arrays: int

    def __call__(self, *given: Any) -> Any:
        import jax

        arrays, cotangents = given[: self.num_arrays], given[self.num_arrays :]

        def of_floats(*floats: Any) -> list[Any]:
            new = iter(floats)
            result = self.function(*(next(new) if _is_float(each) else each for each in arrays))
            return [jax.numpy.asarray(each) for each in filter(_is_float, jax.tree.leaves(result))]

        outputs, pullback = jax.vjp(of_floats, *filter(_is_float, arrays))
        return pullback([c.astype(out.dtype) for c, out in zip(cotangents, outputs, strict=True)])


def _is_float(value: Any) -> bool:
    import jax.numpy as jnp

    return hasattr(value, "dtype") and bool(jnp.issubdtype(value.dtype, jnp.floating))


class Jax(Backend):
    """With no ``interpreter``, JAX itself runs each call."""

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

    def __init__(self, interpreter: Any = None) -> None:
        self._interpreter = interpreter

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
        """A typed PRNG key gives its integers, as a key of the older style is."""
        import jax

        leaves, generators = [], {}
        found, treedef = jax.tree_util.tree_flatten_with_path(value)
        for place, (path, leaf) in enumerate(found):
            if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(
                leaf.dtype, jax.dtypes.prng_key
            ):
                generators[place], leaf = jax.random.key_impl(leaf), jax.random.key_data(leaf)
            leaves.append((jax.tree_util.keystr(path), leaf))
        return leaves, (treedef, tuple(generators.items()))

    def unflatten(self, nesting: Any, leaves: Sequence[Any]) -> Any:
        import jax

        (treedef, generators), leaves = nesting, list(leaves)
        for place, generator in generators:
            if isinstance(leaves[place], jax.Array | np.ndarray):
                leaves[place] = jax.random.wrap_key_data(leaves[place], impl=generator)
        return jax.tree.unflatten(treedef, leaves)

    def run(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        with _wide_enough_for(arrays):
            if self._interpreter is None:
                return super().run(function, arrays)
            return self._interpreter.run(function, arrays)

    def gradients(
        self, function: Callable[..., Any], arrays: Sequence[Array], cotangents: Sequence[Array]
    ) -> Sequence[Array | None]:
        import jax

        pullback, given = _Pullback(function, len(arrays)), [*arrays, *cotangents]
        try:
            found = list(map(self.to_numpy, self.run(pullback, given)))
        except (
            jax.errors.TracerArrayConversionError,
            jax.errors.ConcretizationTypeError,
        ) as error:
            raise NoGradients("the function takes its floats out of JAX") from error
        # JAX gives zeros where torch gives None. Only a trace tells them from zeros by chance.
        if self._interpreter is None:
            reached = [bool(each.any()) for each in found]
        else:
            with _wide_enough_for(arrays):
                reached = self._interpreter.depends_on_last(pullback, given, len(cotangents))
        if reached is None:
            return found
        return [each if kept else None for each, kept in zip(found, reached, strict=True)]

    def for_one_model(self) -> "Jax":
        from gnncheck.frameworks.jax_interpreter import Interpreter

        return Jax(Interpreter())

    def for_inference(self, model: Any) -> Any:
        if isinstance(model, _EquinoxModule):
            return sys.modules["equinox"].nn.inference_mode(model)
        if isinstance(model, _NnxModule):
            model = map_leaves(self, copy.copy, model)
            model.eval()
        return model


def _wide_enough_for(arrays: Sequence[Array]) -> AbstractContextManager[Any]:
    """JAX has 64-bit floats only on request, which must not outlast the call."""
    import jax

    has_doubles = any(each.dtype == np.float64 for each in arrays)
    return jax.enable_x64(True) if has_doubles else nullcontext()

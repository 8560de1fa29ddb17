"""NumPy gives what XLA does, for indices out of range too."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

from gnncheck.frameworks import jax_kernels, jax_programs  # noqa: E402
from gnncheck.frameworks.jax_interpreter import Interpreter  # noqa: E402

X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
INDEX = np.array([0, 4, 4, 7, -1, -9], np.int32)


def gathers(x, i):
    pairs = i.reshape(3, 2)
    return [
        *(x.at[i].get(mode=mode) for mode in ("clip", "fill", "promise_in_bounds")),
        x[:, i],
        x[pairs, 1:3],
        x[i, i[::-1]],
        jnp.take_along_axis(x, i[:5, None] % 4, 1),
        jax.vmap(lambda row, start: lax.dynamic_slice(row, (start,), (2,)))(x, i[:5]),
        lax.dynamic_slice(x, (i[3], i[0]), (2, 2)),
    ]


def scatters(x, i):
    rows = x[i % 5]
    return [
        *(getattr(x.at[i], how)(rows) for how in ("add", "max", "min", "subtract")),
        x.at[i].add(rows, mode="clip"),
        x.at[i[:2]].set(rows[:2] + 1),
        x.at[1:3, i[:2] % 3].add(1.0),
        jax.ops.segment_max(rows, i, 6),
        jax.vmap(lambda row, place: row.at[place].add(1.0))(x, i[:5]),
        lax.dynamic_update_slice(x, x[:2, :2], (i[3], i[0])),
    ]


def arithmetic(x, i):
    unary = jnp.abs, jnp.sign, jnp.floor, jnp.expm1, jnp.log1p, lax.rsqrt, jax.nn.sigmoid, lax.erf
    return [
        *(function(x) for function in (*unary, jax.nn.softmax, jax.nn.softplus, jax.nn.gelu)),
        x * (lax.div(i, 2) + lax.rem(i, 2) + i // 2)[2:],
        jnp.where((x > 0) & ~(x > 1), x**3, jnp.clip(x, -0.5, 0.5)),
        jnp.einsum("ab,cb,ca->ca", x, x[:3], x[:3, :1] * x[:, 0]),
        lax.cumsum(x, 1, reverse=True) + x.max(0) + x.argmin(0),
    ]


def arranging(x, i):
    return [
        lax.pad(x, 1.0, [(1, -2, 1), (-1, 2, 0)]),
        jnp.stack(jnp.split(x, 2, 1), 2)[::-2].T.reshape(-1),
        jnp.tile(x, (2, 1)),
        jnp.sort(x.round(), 0) + jnp.argsort(x.round(), 0),
        sum(lax.top_k(x.round(), 2)),
    ]


def control(x, i):
    return [
        *lax.scan(lambda total, row: (total * row + x[0], total), x[1], x, reverse=True),
        lax.cond(i[1] > 0, jnp.sin, jnp.cos, x),
        lax.while_loop(lambda n: n < i[3], lambda n: n + i[1], 0) * x,
        jax.checkpoint(jnp.tanh)(x),
    ]


@pytest.mark.parametrize("function", [gathers, scatters, arithmetic, arranging, control])
def test_values_and_gradients_are_those_of_xla(function, monkeypatch):
    def with_gradient(x, i):
        def total(x):
            return sum(jnp.sin(each).sum() for each in function(x, i) if each.dtype == x.dtype)

        return [*function(x, i), *([] if function is arithmetic else [jax.grad(total)(x)])]

    expected = jax.jit(with_gradient)(X, INDEX)
    monkeypatch.delattr(jax_programs, "_by_xla")
    with np.errstate(all="ignore"):
        found = jax_programs.Program(jax.make_jaxpr(with_gradient)(X, INDEX))(X, INDEX)
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-5, atol=1e-5, strict=True)


def test_a_wrong_kernel_leaves_the_model_to_xla(monkeypatch):
    monkeypatch.setitem(jax_kernels.KERNELS, "abs", lambda x, **_: x)
    np.testing.assert_allclose(Interpreter().run(lax.abs, [X]), np.abs(X))


def test_random_numbers_are_those_of_xla():
    def draw(key):
        return jax.random.uniform(key, (5, 3))

    key = np.asarray(jax.random.PRNGKey(1))
    [found] = jax_programs.Program(jax.make_jaxpr(draw)(key))(key)
    np.testing.assert_array_equal(found, draw(key))


def test_a_trace_does_not_freeze_numpy_randomness():
    def noisy(x):
        return x + np.random.rand(4)

    interpreter = Interpreter()
    assert not np.array_equal(interpreter.run(noisy, [X]), interpreter.run(noisy, [X]))


def test_confirming_on_xla_does_not_simplify_an_overflow_away():
    def round_trip(x):
        return jnp.log(jnp.exp(x))

    assert np.isinf(Interpreter().run_on_xla(round_trip, [np.full(3, 100, np.float32)])).all()

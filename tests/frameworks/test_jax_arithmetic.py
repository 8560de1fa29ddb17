"""Each kernel against XLA on awkward operands: it gives XLA's answer, or leaves it to XLA."""

from functools import partial

import numpy as np
import pytest

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

from gnncheck.frameworks import jax_kernels, jax_programs, jax_steps  # noqa: E402

FLOATS = ["float32", "float64", "bfloat16", "float16"]
INTEGERS = ["int32", "uint32", "int8"]
SEGMENTS = np.array([0, 2, 0, 0, 2, 2])


def awkward(dtype):
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, 33, -1, -7, info.min, info.max]).astype(dtype)
    info = jnp.finfo(dtype)
    tiny = float(info.tiny)
    sizes = [0, tiny / 4, tiny, tiny**0.5 / 2, 0.5, 1, 2.5, 8.5, 95, 3e9, float(info.max), np.inf]
    with np.errstate(over="ignore"):
        return np.array([np.nan, *sizes, *(-float(each) for each in sizes)]).astype(dtype)


def program_of(function, *operands):
    return jax_programs.Program(jax.make_jaxpr(function)(*operands))


def scattering(how):
    return lambda x: getattr(x[:3].at[SEGMENTS], how)(x)


def elementwise_functions(dtype):
    """By name: those of one operand, and those of two."""
    binary = ["add", "sub", "mul", "div", "rem", "max", "min", "eq", "ne", "lt", "le", "gt", "ge"]
    unary = ["neg", "sign", "square"]
    if dtype in INTEGERS:
        binary += ["bitwise_and", "bitwise_or", "bitwise_xor", "shift_right_logical"]
        unary += ["bitwise_not"]
    else:
        unary += ["abs", "sqrt", "floor", "ceil", "is_finite", "tanh", "exp"]
    of_one = {name: getattr(lax, name) for name in unary}
    for target in ("float32", "bfloat16", "int32", "uint32", "bool"):
        of_one[f"to {target}"] = lambda x, target=target: x.astype(target)
    return of_one, {name: getattr(lax, name) for name in binary}


def combining_functions(dtype):
    """By name, each of six values."""
    functions = {
        "argmax": jnp.argmax,
        "argmin": jnp.argmin,
        "dot_general": lambda x: x[:3] @ x[3:],
        "sort": jnp.argsort,
        "top_k": lambda x: lax.top_k(x, 3)[1],
        "scatter-add": scattering("add"),
        "scatter-sub": scattering("subtract"),
        "scatter-mul": scattering("multiply"),
        "scatter-max": scattering("max"),
        "scatter-min": scattering("min"),
    }
    for name in ("sum", "prod", "max", "min"):
        functions[f"reduce_{name}"] = partial(getattr(lax, f"reduce_{name}"), axes=(0,))
        functions[f"cum{name}"] = getattr(lax, f"cum{name}")
    if dtype in INTEGERS:
        functions["reduce_and"] = partial(lax.reduce_and, axes=(0,))
        functions["reduce_or"] = partial(lax.reduce_or, axes=(0,))
    return functions


def as_text(values):
    """Tells 0 from -0, and no NaN from another."""
    return [repr(each) for each in np.asarray(values, float).ravel().tolist()]


@pytest.fixture(params=FLOATS + INTEGERS)
def dtype(request):
    with jax.enable_x64(request.param == "float64"), np.errstate(all="ignore"):
        yield request.param


def test_every_kernel_that_computes_is_tried():
    tried = set()
    for dtype in ("float32", "int32"):
        x = np.ones(6, dtype)
        of_one, of_two = elementwise_functions(dtype)
        calls = [(each, x, x) for each in of_two.values()]
        calls += [(each, x) for each in (of_one | combining_functions(dtype)).values()]
        for call in calls:
            tried |= {step.equation.primitive.name for step in program_of(*call)._steps}
    computing = {*jax_kernels.ELEMENTWISE, *jax_kernels.COMBINING}
    assert computing - tried == {"add_any"}  # Only gradients have it, and it is add.


def assert_elementwise_as_on_xla(functions, *operands):
    on_xla = jax.jit(lambda *given: {name: each(*given) for name, each in functions.items()})
    # One entry at a time, since one awkward value sends a whole array to XLA.
    entries = list(zip(*(each[:, None] for each in operands), strict=True))
    for name, expected in on_xla(*operands).items():
        program = program_of(functions[name], *entries[0])
        assert as_text([program(*entry)[0] for entry in entries]) == as_text(expected), name


def test_elementwise_results_are_those_of_xla(dtype):
    values = awkward(dtype)
    of_one, of_two = elementwise_functions(dtype)
    assert_elementwise_as_on_xla(of_one, values)
    assert_elementwise_as_on_xla(of_two, *(each.ravel() for each in np.meshgrid(values, values)))


def test_combined_results_are_those_of_xla(dtype):
    rng, values = np.random.default_rng(0), awkward(dtype)
    # Two awkward values among ones, so that the order of a sum or a product does not matter.
    rows = np.ones((200, 6), dtype)
    for row in rows:
        row[rng.choice(6, 2, replace=False)] = rng.choice(values, 2)
    largest = np.nan_to_num(np.abs(rows.astype(float)), posinf=0).max(axis=1, keepdims=True)

    for name, function in combining_functions(dtype).items():
        program, on_xla = program_of(function, rows[0]), jax.jit(function)
        found = np.array([np.asarray(program(row)[0]).ravel() for row in rows], float)
        expected = np.array([np.asarray(on_xla(row)).ravel() for row in rows], float)
        is_sum = name in ("reduce_sum", "cumsum", "scatter-add", "scatter-sub", "dot_general")
        rounding = 1e-6 * largest if is_sum and dtype in FLOATS else 0
        agree = np.isclose(found, expected, 1e-6, rounding, equal_nan=True).all(axis=1)
        assert agree.all(), (name, rows[~agree])


@pytest.mark.parametrize("how", ["max", "min"])
def test_zero_ranks_above_minus_zero(how):
    functions = combining_functions("float32")
    for name in (f"reduce_{how}", f"cum{how}", f"scatter-{how}"):
        for zeros in np.array([[0.0] * 3 + [-0.0] * 3, [-0.0] * 3 + [0.0] * 3], "float32"):
            found = program_of(functions[name], zeros)(zeros)
            assert as_text(found) == as_text(jax.jit(functions[name])(zeros)), name


@pytest.mark.parametrize(
    "total", [jnp.cumsum, lambda x: x @ x, lambda x: jax.ops.segment_sum(x, x.astype(int), 2)]
)
def test_long_sums_of_narrow_floats_are_those_of_xla(total):
    ones = np.ones(600, "bfloat16")
    assert as_text(program_of(total, ones)(ones)) == as_text(total(ones))


def test_an_elementwise_primitive_is_compiled_once_for_all_shapes():
    jax_steps._compiled_for_a_piece.cache_clear()
    for shape in [(), (0, 3), (5, 4), (3, 5000)]:
        x = np.asarray(np.random.default_rng(0).normal(size=shape), "float32")
        [found] = program_of(jnp.tanh, x)(x)
        np.testing.assert_array_equal(found, jnp.tanh(x), strict=True)
    assert jax_steps._compiled_for_a_piece.cache_info().misses == 1

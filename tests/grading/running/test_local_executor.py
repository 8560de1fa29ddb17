import random

import numpy as np
import torch

from gnncheck.grading.running.local_executor import LocalExecutor

X = {"x": np.ones((1, 2), np.float32)}


def built(definition):
    executor = LocalExecutor(definition, "values")
    executor.build(0, {}, X)
    return executor


def test_a_layer_that_is_built_again_is_the_same_unless_noise_is_asked_for():
    executor = built(lambda: torch.nn.LazyLinear(2))
    executor.build_again(0, 1, perturbation_seed=0)
    executor.build_again(0, 2, perturbation_seed=1)
    first, again, perturbed = (executor.call(layer, X).fingerprint for layer in range(3))
    assert first == again != perturbed


def test_parameters_that_are_not_assigned_go_back_to_their_first_values():
    executor = built(lambda: torch.nn.Linear(2, 1))
    as_built = executor.call(0, X).value
    executor.assign(0, {"weight": np.array([[1.0, 2.0]]), "bias": np.array([4.0])})
    assert executor.call(0, X).value.item() == 7
    executor.assign(0, {})
    assert executor.call(0, X).value == as_built


def test_two_definitions_of_one_name_draw_apart_from_random():
    """PyG names the code that it generates by such a draw, and reuses what has that name."""
    drawn = []

    def definition():
        drawn.append(random.random())
        return torch.nn.Identity()

    built(definition).build_again(0, 1, perturbation_seed=0)
    built(definition)
    assert drawn[0] == drawn[1] != drawn[2]

"""A failure names tied scores only where they are its cause."""

import gnncheck


def best_node(x):
    return x[x[:, 0].sign().topk(1).indices].sum(0)


def message(model):
    return gnncheck.check(model, laws=["permutation"])["permutation"].counterexample.message


def test_scores_that_tie_inside_the_model_are_named():
    assert message(best_node).startswith("with tied scores")


def test_they_are_not_blamed_for_another_fault():
    assert "tied" not in message(lambda x: x[x[:, 0].tanh().topk(1).indices].sum(0) + x[0])

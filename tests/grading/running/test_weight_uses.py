import torch
import torch.nn.functional as F

from gnncheck.grading.running.weight_uses import distinct_factors, weight_inputs

X = torch.arange(6.0).view(2, 3)


def test_each_use_gives_its_parameters_their_axis_and_its_input():
    first, second, last = torch.eye(3), torch.eye(3), torch.ones(3)
    parameters = {"first": first, "second": second, "last": last}
    uses = weight_inputs(lambda: (F.linear(X, first) @ second).add_(last), parameters)
    assert [(names, axis) for names, axis, _ in uses] == [
        (["first"], 1),
        (["second"], 0),
        (["last"], None),
    ]
    for _, _, column_sums in uses:
        torch.testing.assert_close(column_sums, distinct_factors(2) @ X.double())

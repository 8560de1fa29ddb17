import torch

from gnncheck.grading.running import torch_scatter_shim, torch_sparse_shim


def test_spmm_takes_a_vector_for_a_column():
    index, values = torch.tensor([[0, 0], [0, 1]]), torch.tensor([2.0, 3.0])
    assert torch_sparse_shim.spmm(index, values, 2, 2, torch.ones(2)).tolist() == [[5], [0]]


def test_an_empty_groups_maximum_is_zero_at_one_past_the_end():
    scatter_max = torch_scatter_shim.contents()["scatter_max"]
    values, places = scatter_max(torch.tensor([-2.0, -1.0, 5.0]), torch.tensor([0, 0, 2]))
    assert (values.tolist(), places.tolist()) == ([-1, 0, 5], [1, 3, 2])

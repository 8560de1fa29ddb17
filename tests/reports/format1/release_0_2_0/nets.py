"""The faulty models on which release 0.2.0 wrote the files beside this one."""

import torch


def neighbour_sum(x, edge_index):
    return torch.zeros_like(x).index_add(0, edge_index[1], x[edge_index[0]])


def numbers_its_nodes(x, edge_index):
    return neighbour_sum(x, edge_index) + torch.arange(len(x))[:, None]


def mixes_graphs(x, edge_index, batch):
    return neighbour_sum(x, edge_index) - x.mean(0)


def divides_by_degree(x, edge_index):
    return neighbour_sum(x, edge_index) / neighbour_sum(torch.ones_like(x), edge_index)


def cuts_off_sharply(pos):
    distances = (pos[:, None] - pos[None]).square().sum(-1)
    return (torch.exp(-distances / 9) * (distances < 4)).sum(1, keepdim=True)


class HasSpareLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used = torch.nn.Linear(4, 2)
        self.spare = torch.nn.Linear(4, 2)

    def forward(self, x, edge_index):
        return self.used(x + neighbour_sum(x, edge_index))

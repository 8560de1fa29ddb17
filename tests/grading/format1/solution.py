import torch


class Layer(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.lin(x.index_add(0, edge_index[1], x[edge_index[0]]))


def extremes(x, other):
    return {"low": x.amin(0), "high": other.amax(0)}


def Backwards(in_channels, out_channels):
    layer = Layer(in_channels, out_channels)
    layer.forward = lambda x, edge_index: layer.lin(x.index_add(0, edge_index[1], x[edge_index[1]]))
    return layer


MISTAKES = {"Layer": [("the message is the receiver's", Backwards)]}

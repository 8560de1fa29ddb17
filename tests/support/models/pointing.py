"""Models whose inputs point into the graph, in the calling styles of published code.

Each is correct, and most have a twin with one fault. All are called from one example alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric import EdgeIndex
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data, TemporalData
from torch_geometric.utils import scatter, softmax

HALF = torch.tensor([[0, 0, 1, 2, 3, 3, 4, 5], [1, 2, 2, 3, 4, 5, 5, 6]])
EDGES = torch.cat([HALF, HALF.flip(0)], 1)
N, M = 7, 16


class Case(NamedTuple):
    name: str
    right: Callable
    wrong: Callable | None
    example: Callable


CASES = []


def case(example, wrong=None):
    def register(right):
        CASES.append(Case(right.__name__, right, wrong, example))
        return right

    return register


def add_at(values, index, n):
    return values.new_zeros((n, *values.shape[1:])).index_add(0, index, values)


def spread(x, edge_index):
    return x + add_at(x[edge_index[0]], edge_index[1], len(x)).tanh()


def nearest(n, k):
    return (torch.arange(n)[:, None] + torch.tensor([1, 2, 4, 5][:k])) % n


def triplets_of(edges):
    source, target = edges
    return ((target[:, None] == source) & (source[:, None] != target)).nonzero().T


# Crystals: a table of neighbours with features for each slot, and a list of each graph's atoms.
def crystals():
    table = torch.cat([nearest(7, 3), 7 + nearest(5, 3)])
    return torch.randn(12, 4), torch.randn(12, 3, 2), table, [torch.arange(7), torch.arange(7, 12)]


def crystal_mean_over_batch(atoms, bonds, table, members):
    return crystal_conv(atoms - atoms.mean(0), bonds, table, members)


@case(crystals, crystal_mean_over_batch)
def crystal_conv(atoms, bonds, table, members):
    h = atoms + (atoms[table, :] * bonds.sum(2, keepdim=True)).tanh().sum(1)
    return torch.cat([h[rows].mean(0, keepdim=True) for rows in members])


# Proteins: padded, with a table of neighbours that counts within each graph.
def proteins():
    mask = torch.arange(8) < torch.tensor([[8], [6], [7]])
    table = torch.stack([F.pad(nearest(n, 3), (0, 0, 0, 8 - n)) for n in (8, 6, 7)])
    return torch.randn(3, 8, 4) * mask[..., None], table, mask.float()


def gather_ignoring_mask(h, table, mask):
    return padded_gather(h, table, mask) + (h + 1).mean(1, keepdim=True)


@case(proteins, gather_ignoring_mask)
def padded_gather(h, table, mask):
    flat = table.reshape(len(h), -1, 1).expand(-1, -1, h.size(2))
    return (h + h.gather(1, flat).view(*table.shape, -1).tanh().sum(2)) * mask[..., None]


# Point clouds: channels first, and a table that is offset by hand.
def clouds():
    return torch.randn(2, 9, 3), torch.stack([nearest(9, 4), nearest(9, 4).flip(1)])


def forgets_the_offset(points, table):
    return (points.reshape(-1, 3)[table] - points[:, :, None]).amax(2)


@case(clouds, forgets_the_offset)
def offset_by_hand(points, table):
    base = torch.arange(len(points)).view(-1, 1, 1) * points.size(1)
    return (points.reshape(-1, 3)[table + base] - points[:, :, None]).amax(2)


def ragged_table():
    table = torch.tensor([[1, 2, -1], [0, -1, -1], [0, 3, 4], [2, -1, -1], [2, 5, -1], [4, -1, -1]])
    return torch.randn(6, 4), table


def reads_the_last_node_for_none(x, table):
    return x + x[table].sum(1)


@case(ragged_table, reads_the_last_node_for_none)
def minus_one_for_none(x, table):
    return x + (x[table] * (table >= 0)[..., None]).sum(1)


def table_with_spare_row():
    x, table = ragged_table()
    return x, table.masked_fill(table < 0, len(x))


@case(table_with_spare_row)
def spare_row_for_none(x, table):
    return x + F.pad(x, (0, 0, 0, 1))[table].sum(1)


def angles():
    first, second = triplets_of(EDGES)
    return torch.randn(N, 3), EDGES, first, second, torch.zeros(N, dtype=torch.long)


def _directional(pos, edge_index, first, second, batch, sized=True):
    along = pos[edge_index[1]] - pos[edge_index[0]]
    bends = (along[first] * along[second]).sum(1, keepdim=True).tanh()
    messages = along.norm(dim=1, keepdim=True) + scatter(
        bends, second, 0, len(along) if sized else None
    )
    return gnn.global_add_pool(add_at(messages, edge_index[1], len(pos)), batch)


def triplets_with_no_size(pos, edge_index, first, second, batch):
    return _directional(pos, edge_index, first, second, batch, sized=False)


@case(angles, triplets_with_no_size)
def directional(pos, edge_index, first, second, batch):
    return _directional(pos, edge_index, first, second, batch)


def line_graph_example():
    pairs = triplets_of(EDGES)
    return torch.randn(N, 4), EDGES, torch.randn(M, 5), pairs, torch.randn(pairs.size(1), 1)


def angles_in_list_order(x, edge_index, bonds, line_edges, angle):
    return line_graph(x, edge_index, bonds, line_edges, angle.flip(0))


@case(line_graph_example, angles_in_list_order)
def line_graph(x, edge_index, bonds, line_edges, angle):
    bonds = bonds + add_at(bonds[line_edges[0]] * angle, line_edges[1], len(bonds))
    return x + add_at(bonds[:, :4], edge_index[1], len(x)), bonds


FACES = torch.tensor(
    [
        [0, 1, 2],
        [1, 3, 2],
        [2, 3, 4],
        [3, 5, 4],
        [4, 5, 6],
        [0, 2, 4],
        [5, 7, 6],
        [1, 7, 3],
        [0, 6, 7],
    ]
)


def writes_over_shared_corners(vertices, faces):
    out = torch.zeros_like(vertices)
    out[faces[:, 0]] = vertices[faces].mean(1)
    return out


@case(lambda: (torch.randn(8, 3), FACES), writes_over_shared_corners)
def vertex_normals(vertices, faces):
    a, b, c = vertices[faces].unbind(1)
    normals = torch.linalg.cross(b - a, c - a)
    return sum(add_at(normals, corner, len(vertices)) for corner in faces.T), normals


@case(
    lambda: (Batch.from_data_list([Data(pos=torch.randn(8, 3), face=FACES.T) for _ in range(2)]),)
)
def pyg_mesh(data):
    centres = data.pos[data.face].mean(0)
    return scatter(centres.tanh(), data.batch[data.face[0]], 0, data.num_graphs)


def hyperedges():
    nodes, groups = [0, 1, 2, 1, 3, 4, 5, 6, 2, 5, 0, 6], [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    return torch.randn(N, 4), torch.tensor([nodes, groups])


def softmax_over_all_hyperedges(x, members):
    pooled = scatter(x[members[0]], members[1], 0).softmax(0)
    return add_at(pooled[members[1]], members[0], len(x))


torch.manual_seed(0)
_HYPERGRAPH = gnn.HypergraphConv(4, 5)


@case(hyperedges, softmax_over_all_hyperedges)
def pyg_hypergraph(x, members):
    return _HYPERGRAPH(x, members)


def fragments():
    return torch.randn(N, 4), EDGES, torch.tensor([2, 0, 0, 1, 2, 1, 3])


def depends_on_cluster_numbers(x, edge_index, cluster):
    return scatter(spread(x, edge_index), cluster, 0).cumsum(0)[cluster]


@case(fragments, depends_on_cluster_numbers)
def clusters(x, edge_index, cluster):
    pooled = scatter(spread(x, edge_index), cluster, 0, reduce="mean")
    return x + pooled[cluster], pooled


@case(lambda: (torch.randn(N, 4), torch.tensor([2, 0, 0, 1, 2, 1, 3])))
def groups_by_comparison(x, group):
    return (group[:, None] == group).to(x.dtype) @ x


def tree():
    return torch.randn(8, 4), torch.tensor([3, 3, 5, -1, 0, 3, 5, 6])


@case(lambda: (torch.randn(6, 4), torch.tensor([0, 0, 0, 1, 1, 2])))
def parents_that_look_like_a_batch(x, parent):
    return x + x[parent]


def parents_come_first(x, parent):
    rows = list(x)
    for node, above in enumerate(parent):
        if above >= 0:
            rows[node] = rows[node] + rows[above].tanh()
    return torch.stack(rows) + 0 * x[parent]


@case(tree, parents_come_first)
def to_the_root(x, parent):
    total, above = x, parent
    while (above >= 0).any():
        total = total + x[above] * (above >= 0)[:, None]
        above = torch.where(above >= 0, parent[above], -1)
    return total


def facts():
    heads, tails = (
        torch.tensor([0, 1, 2, 3, 4, 5, 6, 0, 2, 4, 1]),
        torch.tensor([1, 2, 3, 4, 5, 6, 0, 3, 5, 1, 6]),
    )
    return torch.randn(N, 4), torch.stack([heads, torch.arange(11) % 3, tails], 1)


_RELATIONS = nn.Embedding(3, 4)


def relations_in_sorted_order(x, triples):
    head, relation, tail = triples.T
    return x + add_at(x[head] * _RELATIONS(relation.sort().values), tail, len(x))


@case(facts, relations_in_sorted_order)
def knowledge_graph(x, triples):
    messages = x[triples[:, 0]] * _RELATIONS(triples[:, 1])
    return x + add_at(messages, triples[:, 2], len(x)), (messages * x[triples[:, 2]]).sum(1)


_TRANSE = gnn.TransE(9, 3, 4)


@case(lambda: (torch.randint(9, (12,)), torch.randint(3, (12,)), torch.randint(9, (12,))))
def pyg_embedded_triples(head, relation, tail):
    return _TRANSE(head, relation, tail)


def ratings():
    return (
        torch.randn(6, 4),
        torch.randn(3, 5),
        torch.tensor([[0, 1, 2, 3, 4, 5, 0, 2], [0, 0, 1, 1, 2, 2, 2, 0]]),
    )


def mean_by_the_wrong_end(users, items, links):
    counts = torch.bincount(links[0], minlength=len(users) + len(items))[: len(items), None]
    return add_at(users[links[0]], links[1], len(items)) / (1 + counts) + items[:, :4]


@case(ratings, mean_by_the_wrong_end)
def two_sides_apart(users, items, links):
    return scatter(users[links[0]], links[1], 0, len(items), "mean") + items[:, :4]


def stream():
    times = torch.randint(1, 9, (20,)).cumsum(0)
    events = TemporalData(
        src=torch.randint(9, (20,)), dst=torch.randint(9, (20,)), t=times, msg=torch.randn(20, 3)
    )
    return torch.randn(9, 3), events.src, events.dst, events.t, events.msg


@case(stream)
def latest_event_wins(memory, src, dst, t, msg):
    assert (t.diff() >= 0).all()
    last = scatter(torch.arange(len(t)) + 1, dst, 0, len(memory), "max")
    return memory + F.pad(msg + memory[src], (0, 0, 1, 0))[last]


def subgraphs():
    batch = torch.arange(3).repeat_interleave(N)
    edges = torch.cat([EDGES + N * i for i in range(3)], 1)
    return torch.randn(3 * N, 4), edges, batch, torch.tensor([5, 2, 3])


def root_without_its_offset(x, edge_index, batch, root):
    return spread(x, edge_index)[root + 0]


@case(subgraphs, root_without_its_offset)
def roots_within_each_graph(x, edge_index, batch, root):
    sizes = batch.bincount()
    return spread(x, edge_index)[root + sizes.cumsum(0) - sizes]


@case(lambda: (torch.randn(N, 4), EDGES, 4))
def one_node_by_number(x, edge_index, node):
    return spread(x, edge_index)[node]


def first_rows_of_a_sort(x, edge_index, count):
    return spread(x, edge_index)[:count].cumsum(0)


@case(lambda: (torch.randn(N, 4), EDGES, 3), first_rows_of_a_sort)
def seed_nodes(x, edge_index, count):
    return spread(x, edge_index)[:count]


@case(lambda: (torch.randn(N, 4), EDGES, torch.tensor([5, 0, 3])))
def chosen_nodes(x, edge_index, chosen):
    marked = x.clone()
    marked[chosen] = 2 * x[chosen]
    return spread(marked, edge_index)[chosen]


class Molecule(NamedTuple):
    atoms: torch.Tensor
    bonds: torch.Tensor


def molecules():
    small = torch.cat([HALF[:, :3], HALF[:, :3].flip(0)], 1)
    return ([Molecule(torch.randn(N, 4), EDGES), Molecule(torch.randn(3, 4), small)],)


def _collated(records, shift):
    sizes = torch.tensor([len(each.atoms) for each in records])
    starts = shift(sizes)
    edges = torch.cat([each.bonds + start for each, start in zip(records, starts, strict=True)], 1)
    h = spread(torch.cat([each.atoms for each in records]), edges)
    return add_at(h, torch.arange(len(sizes)).repeat_interleave(sizes), len(sizes))


def offset_by_the_last_graph(records):
    return _collated(records, lambda sizes: F.pad(sizes, (1, 0))[:-1])


@case(molecules, offset_by_the_last_graph)
def list_of_records(records):
    return _collated(records, lambda sizes: sizes.cumsum(0) - sizes)


def dense_lists():
    adjacency = torch.zeros(N, N).index_put(tuple(EDGES), torch.ones(M))
    return [torch.randn(N, 4), torch.randn(5, 4)], [adjacency, adjacency[:5, :5]]


def centred_on_the_first_graph(xs, adjacencies):
    return [each - xs[0].mean(0) for each in lists_in_and_out(xs, adjacencies)]


@case(dense_lists, centred_on_the_first_graph)
def lists_in_and_out(xs, adjacencies):
    return [(a @ x).tanh() + x for x, a in zip(xs, adjacencies, strict=True)]


def padded_classes():
    mask = torch.arange(N) < torch.tensor([[7], [5]])
    real = mask[:, None] & mask[:, :, None] & ~torch.eye(N, dtype=torch.bool)
    kinds = torch.randint(3, (2, N, N)).triu(1)
    nodes = F.one_hot(torch.randint(4, (2, N)), 4).float() * mask[..., None]
    return nodes, F.one_hot(kinds + kinds.mT, 3).float() * real[..., None], torch.rand(2, 2), mask


def mean_over_padding(nodes, pairs, whole, mask):
    return pair_classes(nodes, pairs, whole, mask)[0].mean(1)


@case(padded_classes, mean_over_padding)
def pair_classes(nodes, pairs, whole, mask):
    assert torch.equal(
        pairs.sum(-1) > 0, mask[:, None] & mask[:, :, None] & ~torch.eye(mask.size(1), dtype=bool)
    )
    h = (nodes + pairs[..., 1:].sum(-1) @ nodes + whole[:, None, :1]).tanh() * mask[..., None]
    return h, pairs * (h @ h.mT)[..., None]


def incidence():
    matrix = (torch.rand(9, 5) < 0.4).float()
    matrix[:, 0] = matrix[0] = 1
    return torch.randn(9, 4), matrix


@case(incidence)
def incidence_matrix(x, matrix):
    return matrix / matrix.sum(1, keepdim=True) @ (matrix.T @ x / matrix.sum(0)[:, None])


def two_graphs_to_match():
    small = torch.cat([HALF[:, :5], HALF[:, :5].flip(0)], 1)
    return torch.randn(N, 4), EDGES, torch.randn(5, 4), small


@case(two_graphs_to_match)
def graph_matching(x, edge_index, other_x, other_edges):
    return spread(x, edge_index).mean(0) * spread(other_x, other_edges).mean(0)


def sorted_edges():
    return torch.randn(N, 4), EdgeIndex(EDGES, sparse_size=(N, N)).sort_by("row")[0]


@case(sorted_edges)
def sorted_edge_index(x, edge_index):
    assert (edge_index.as_tensor()[0].diff() >= 0).all()
    return x + edge_index.matmul(x)


_META = gnn.MetaLayer(
    lambda source, target, bonds, u, batch: bonds + (source * target)[:, :2] + u[batch],
    lambda x, edge_index, bonds, u, batch: x[:, :2] + add_at(bonds, edge_index[1], len(x)),
    lambda x, edge_index, bonds, u, batch: u + scatter(x, batch, 0, len(u), "mean"),
)


def with_globals():
    x, edges, batch, _ = subgraphs()
    return x, edges, torch.randn(3 * M, 2), torch.randn(3, 2), batch


@case(with_globals)
def pyg_meta_layer(x, edge_index, bonds, u, batch):
    return _META(x, edge_index, bonds, u, batch)


def with_edge_owners():
    x, edges, batch, _ = subgraphs()
    return x, edges, batch, batch[edges[0]]


@case(with_edge_owners)
def attention_over_each_graphs_edges(x, edge_index, batch, edge_batch):
    scores = (x[edge_index[0]] * x[edge_index[1]]).sum(1, keepdim=True)
    weights = softmax(scores, edge_batch, num_nodes=int(batch.max()) + 1)
    return add_at(weights * x[edge_index[0]], edge_batch, int(batch.max()) + 1)


@case(lambda: (torch.randn(N, 4).numpy(), nearest(N, 3).numpy()))
def numpy_table(x, table):
    return x + np.tanh(x[table]).mean(1)


_SPECIES = nn.Embedding(N, 4)


def species_as_many_as_nodes():
    return torch.tensor([6, 1, 0, 6, 3, 2, 5]), EDGES


def species_summed_over_the_batch(species, edge_index):
    return spread(_SPECIES(species), edge_index).cumsum(0)


@case(species_as_many_as_nodes, species_summed_over_the_batch)
def categories_that_look_like_nodes(species, edge_index):
    return spread(_SPECIES(species), edge_index)


def compressed_rows():
    edges = EDGES[:, EDGES[1].argsort(stable=True)]
    return torch.randn(N, 4), F.pad(edges[1].bincount().cumsum(0), (1, 0)), edges[0]


def first_neighbours_only(x, offsets, neighbours):
    padded = F.pad(x[neighbours], (0, 0, 0, 1))
    return x + padded[offsets[:-1]].tanh()


@case(compressed_rows, first_neighbours_only)
def csr_edges(x, offsets, neighbours):
    targets = torch.arange(len(x)).repeat_interleave(offsets.diff())
    return spread(x, torch.stack([neighbours, targets]))


def with_edge_counts():
    edges = torch.cat([EDGES, N + torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])], 1)
    return torch.randn(N + 3, 4), edges[1], edges[0], torch.tensor([N, 3]), torch.tensor([M, 4])


def edges_summed_over_the_batch(nodes, receivers, senders, n_node, n_edge):
    pooled = counts_of_nodes_and_edges(nodes, receivers, senders, n_node, n_edge)
    return pooled + nodes[senders].sum(0)


@case(with_edge_counts, edges_summed_over_the_batch)
def counts_of_nodes_and_edges(nodes, receivers, senders, n_node, n_edge):
    graphs = torch.arange(len(n_node))
    messages = (nodes[senders] - 2 * nodes[receivers]).tanh()
    of_nodes = add_at(nodes, graphs.repeat_interleave(n_node), len(graphs))
    return of_nodes + add_at(messages, graphs.repeat_interleave(n_edge), len(graphs))


def with_more_pairs():
    pairs = torch.tensor([[0, 6, 2, 5, 1], [6, 0, 5, 2, 5]])
    return torch.randn(N, 4), EDGES, pairs, torch.randn(5, 4)


def last_message_wins(x, edge_index, contacts, gaps):
    return spread(x, edge_index).index_put((contacts[1],), x[contacts[0]] * gaps)


@case(with_more_pairs, last_message_wins)
def two_sets_of_edges(x, edge_index, contacts, gaps):
    return spread(x, edge_index) + add_at(x[contacts[0]] * gaps, contacts[1], len(x))


@case(with_more_pairs)
def queries_with_values(x, edge_index, asked, context):
    h = spread(x, edge_index)
    return (h[asked[0]] * h[asked[1]] * context).sum(1)


def channels_first():
    return torch.randn(2, 4, N), torch.stack([nearest(N, 3), nearest(N, 3).flip(1)])


def neighbours_from_the_first_cloud(x, table):
    return x.transpose(1, 2).flatten(0, 1)[table].tanh().amax(2).sum(1)


@case(channels_first, neighbours_from_the_first_cloud)
def table_beside_channels_first(x, table):
    starts = torch.arange(len(x)).view(-1, 1, 1) * x.shape[2]
    return neighbours_from_the_first_cloud(x, table + starts)


def points_beside_features():
    return torch.randn(2, 3, N), torch.randn(2, 4, N)


def nearest_in_the_first_cloud(coords, feats):
    return both_with_channels_first(coords[:1].expand_as(coords), feats)


@case(points_beside_features, nearest_in_the_first_cloud)
def both_with_channels_first(coords, feats):
    return feats @ (-(coords[..., None] - coords[:, :, None]).square().sum(1)).softmax(1)


def neighbours_of_each_node():
    return torch.randn(N, 4), [EDGES[0, EDGES[1] == node].tolist() for node in range(N)]


def first_two_neighbours(x, lists):
    return adjacency_lists(x, [each[:2] for each in lists])


@case(neighbours_of_each_node, first_two_neighbours)
def adjacency_lists(x, lists):
    return x + torch.stack([x[each].sum(0) for each in lists]).tanh()


def sets_of_neighbours():
    x, lists = neighbours_of_each_node()
    return x, list(map(set, lists))


def lowest_neighbour(x, sets):
    return x + x[[min(each | {node}) for node, each in enumerate(sets)]]


@case(sets_of_neighbours, lowest_neighbour)
def adjacency_sets(x, sets):
    return torch.stack([x[list(each | {node})].mean(0) for node, each in enumerate(sets)])


@case(lambda: (torch.randn(N, 4), nearest(N, 3).tolist()))
def table_of_lists(x, table):
    return x + x[torch.tensor(table)].tanh().sum(1)


# Graph transformers: a token for the whole graph comes first, and the mask has a place for it.
def with_a_token():
    real = torch.arange(N) < torch.tensor([[7], [5]])
    bias = torch.zeros(2, N + 1, N + 1)
    bias[1, :, 6:] = -torch.inf
    paths = torch.randint(1, 4, (2, N, N, 2, 3))
    paths[1, 5:] = paths[1, :, 5:] = 0
    return bias, torch.randn(2, N, 4) * real[..., None], paths


def attends_to_padding(bias, x, paths):
    return token_and_bias(torch.zeros_like(bias), x, paths)


@case(with_a_token, attends_to_padding)
def token_and_bias(bias, x, paths):
    h = F.pad(x, (0, 0, 1, 0), value=0.5)
    bias = bias + F.pad(paths.to(x.dtype).mean((3, 4)), (1, 0, 1, 0))
    return ((h @ h.mT / 4 + bias).softmax(-1) @ h)[:, 0]


def with_a_token_in_the_mask():
    bias, x, _ = with_a_token()
    return x, bias[:, 0].isinf()


def masks_one_node_early(x, padding_mask):
    return token_and_mask(x, F.pad(padding_mask[:, 1:], (0, 1), value=False))


@case(with_a_token_in_the_mask, masks_one_node_early)
def token_and_mask(x, padding_mask):
    h = F.pad(x, (0, 0, 1, 0), value=0.5)
    return F.scaled_dot_product_attention(h, h, h, ~padding_mask[:, None])[:, 1:]


def sampled_blocks():
    edges = torch.tensor([[3, 4, 5, 6, 1, 7, 8, 9, 10, 4, 9], [0, 0, 1, 2, 2, 3, 3, 4, 5, 6, 6]])
    ids = torch.arange(40, 51)
    return torch.randn(12, 4), [(edges, ids, (12, 7)), (edges[:, :5], ids[:5], (7, 3))]


def targets_from_the_end(x, adjs):
    return block_for_each_layer(x, adjs) + x[-adjs[-1][2][1] :]


@case(sampled_blocks, targets_from_the_end)
def block_for_each_layer(x, adjs):
    for (source, target), _, (sources, targets) in adjs:
        assert len(x) == sources
        x = x[:targets] + add_at(x[source], target, targets).tanh()
    return x

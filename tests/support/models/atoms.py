"""Models of points in space and of atoms, correct and with one fault each."""

import itertools
import math

import torch
from torch import nn

HALF = torch.tensor([[0, 0, 1, 2, 3, 3, 4, 5], [1, 2, 2, 3, 4, 5, 5, 6]])
EDGES = torch.cat([HALF, HALF.flip(0)], 1)
NUMBERS = torch.tensor([6, 1, 8, 6, 7, 1, 1])
N, CUTOFF = 7, 3.0


def add_at(values, index, n):
    return values.new_zeros((n, *values.shape[1:])).index_add(0, index, values)


def chain():
    return (torch.tensor([0.9, 0.3, 0.2]) + 0.35 * torch.randn(N, 3)).cumsum(0)


def molecule():
    return NUMBERS, chain(), torch.zeros(N, dtype=torch.long)


def crystal(sign=1):
    """Each edge is ``pos[source] - pos[target] + sign * unit_shifts @ cell``."""
    cell = torch.diag(torch.tensor([4.0, 4.2, 3.6])) + 0.3 * torch.rand(3, 3)
    pos = torch.rand(N, 3) @ cell
    images = torch.cartesian_prod(*[torch.arange(-2.0, 3)] * 3)
    length = (pos[:, None, None] - pos[None, :, None] + images @ cell).norm(dim=-1)
    source, target, image = ((length < CUTOFF) & (length > 0)).nonzero().T
    data = {"z": NUMBERS, "pos": pos, "batch": torch.zeros(N, dtype=torch.long), "cell": cell[None]}
    edges = {"edge_index": torch.stack([source, target]), "unit_shifts": sign * images[image]}
    return (data | edges,)


class Potential(nn.Module):
    """Finds its own neighbours. As is usual, it keeps the autograd graph only when training."""

    def __init__(self):
        super().__init__()
        self.embed, self.radial = nn.Embedding(30, 8), nn.Linear(1, 8)
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(8, 1))

    def fade(self, length):
        return 0.5 * (1 + torch.cos(math.pi * length.clamp(max=CUTOFF) / CUTOFF))

    def result(self, energy, slope, pos):
        return {"energy": energy, "forces": -slope}

    def site_energies(self, z, vectors, source, target):
        length = (vectors.square().sum(1, keepdim=True) + 1e-12).sqrt()
        h = self.embed(z)
        messages = self.fade(length) * self.radial(length).tanh() * h[source]
        return self.head(h + add_at(messages, target, len(z)))[:, 0]

    @torch.enable_grad()
    def forward(self, z, pos, batch):
        pos = pos.detach().requires_grad_()
        near = ((pos[:, None] - pos).detach().norm(dim=-1) < CUTOFF) & (batch[:, None] == batch)
        source, target = near.fill_diagonal_(False).nonzero().T
        sites = self.site_energies(z, pos[source] - pos[target], source, target)
        energy = add_at(sites, batch, int(batch.max()) + 1)
        (slope,) = torch.autograd.grad(energy.sum(), pos, create_graph=self.training)
        return self.result(energy, slope, pos)


def returning(result, base=Potential):
    """A potential that gives ``result(energy, slope, pos)``."""
    return type(base.__name__, (base,), {"result": staticmethod(result)})


def hard_cutoff(base=Potential):
    return type("HardCutoff", (base,), {"fade": staticmethod(torch.ones_like)})


class Crystal(Potential):
    """Is given its neighbours, each with the whole cells that its edge crosses."""

    def offsets(self, shifts, cells):
        return (shifts[:, None] @ cells)[:, 0]

    def stress(self, virial, volume):
        return virial / volume

    def strained(self, vectors, offsets, strain):
        return ((vectors + offsets)[:, None] @ strain)[:, 0]

    @torch.enable_grad()
    def forward(self, data):
        pos, batch, cell = data["pos"].detach().requires_grad_(), data["batch"], data["cell"]
        source, target = data["edge_index"]
        strain = torch.eye(3).repeat(len(cell), 1, 1).requires_grad_()
        offsets = self.offsets(data["unit_shifts"], cell[batch[target]])
        vectors = self.strained(pos[source] - pos[target], offsets, strain[batch[target]])
        energy = add_at(self.site_energies(data["z"], vectors, source, target), batch, len(cell))
        slope, virial = torch.autograd.grad(energy.sum(), (pos, strain), create_graph=self.training)
        volume = (cell[:, 0] * torch.linalg.cross(cell[:, 1], cell[:, 2])).sum(1).abs()
        stress = self.stress(virial, volume[:, None, None])
        return self.result(energy, slope, pos) | {"stress": stress}


class CellByColumns(Crystal):
    def offsets(self, shifts, cells):
        return (cells @ shifts[:, :, None])[..., 0]


class StressInGigapascals(Crystal):
    def stress(self, virial, volume):
        return -160.21766 * virial / torch.where(volume > 0, volume, 1)


class CellNotStrained(Crystal):
    def strained(self, vectors, offsets, strain):
        return (vectors[:, None] @ strain)[:, 0] + offsets


class OwnImages(Potential):
    """Searches the nearest images of one cell. The energy is all that it gives."""

    def __init__(self, reach=(1, 1, 1), wraps=True, pool=torch.sum):
        super().__init__()
        self.reach, self.wraps, self.pool = reach, wraps, pool

    def forward(self, z, pos, cell):
        if self.wraps:
            pos = (pos @ torch.linalg.inv(cell)) % 1 @ cell
        images = pos.new_tensor(list(itertools.product(*(range(-r, r + 1) for r in self.reach))))
        vectors = pos[:, None, None] - pos[None, :, None] + images @ cell
        length = vectors.detach().norm(dim=-1)
        source, target, image = ((length < CUTOFF) & (length > 0)).nonzero().T
        return self.pool(self.site_energies(z, vectors[source, target, image], source, target))


def one_cell():
    (data,) = crystal()
    return data["z"], data["pos"], data["cell"][0]


def moments(pos, edge_index):
    """Two vectors and a symmetric matrix for each node."""
    r = pos[edge_index[0]] - pos[edge_index[1]]
    terms = r, r * r.square().sum(1, keepdim=True), r[:, :, None] * r[:, None]
    return [add_at(term, edge_index[1], len(pos)) for term in terms]


def pseudovector(pos, edge_index):
    return torch.linalg.cross(*moments(pos, edge_index)[:2])


def five_components(pos, edge_index):
    s = moments(pos, edge_index)[2]
    differences = s[:, 0, 0] - s[:, 1, 1], s[:, 1, 1] - s[:, 2, 2]
    return torch.stack([s[:, 0, 1], s[:, 0, 2], s[:, 1, 2], *differences], 1)


def with_velocities(pos, edge_index, v):
    along = ((pos[edge_index[0]] - pos[edge_index[1]]) * v[edge_index[0]]).sum(1, keepdim=True)
    return add_at(along, edge_index[1], len(pos))


def backbone(atoms, edge_index):
    """Four atoms for each residue."""
    apart = atoms[edge_index[0]] - atoms[edge_index[1]].flip(1)
    return add_at(apart.square().sum(-1), edge_index[1], len(atoms))


def through_polar_angles(pos, edge_index):
    vectors = pos[edge_index[0]] - pos[edge_index[1]]
    polar = (vectors[:, 2] / vectors.norm(dim=1)).clamp(-1, 1).acos()
    return add_at(polar.cos(), edge_index[1], len(pos))


class Capped(Potential):
    """Each atom keeps 32 neighbours within 5: the first by number, or else the nearest."""

    def __init__(self, nearest):
        super().__init__()
        self.nearest = nearest

    def fade(self, length):
        return super().fade(length * CUTOFF / 5)

    def forward(self, z, pos):
        length = (pos[:, None] - pos).norm(dim=-1).fill_diagonal_(torch.inf)
        rank = length.argsort(1).argsort(1) + 1 if self.nearest else (length < 5).cumsum(1)
        target, source = ((length < 5) & (rank <= 32)).nonzero().T
        return self.site_energies(z, pos[source] - pos[target], source, target)


class InFloat32(Potential):
    """Names float32 in its code. A ``hidden`` share of the lengths is detached."""

    def __init__(self, hidden=0.0):
        super().__init__()
        self.hidden = hidden

    def fade(self, length):
        return super().fade(length + self.hidden * (length.detach() - length))

    def forward(self, z, pos, batch):
        return super().forward(z, pos.float(), batch)


class Charged(OwnImages):
    """``effect(charge, n)`` is what each of the n atoms is told of the total charge."""

    def __init__(self, effect, **settings):
        super().__init__(**settings)
        self.effect = effect

    def forward(self, data):
        energy = super().forward(data.z, data.pos, data.cell[0])
        return energy * (1 + self.effect(data.charge, len(data.z)).sin())


def charged_cells():
    from torch_geometric.data import Data

    cells = [(one_cell(), torch.tensor([charge])) for charge in (-2.0, -1.0, 0.0, 1.0, 2.0)]
    return [Data(z=z, pos=pos, cell=cell[None], charge=q) for (z, pos, cell), q in cells]


class Triplets(Potential):
    """Angles from the positions of a triplet's three atoms, and the shifts of its two edges."""

    def __init__(self, pool=torch.sum):
        super().__init__()
        self.pool = pool

    def forward(self, z, pos, cell, edge_index, shifts, first, second):
        source, target = edge_index
        arm = pos[source[first]] - pos[target[first]] + shifts[first] @ cell
        other = pos[target[first]] - pos[target[second]] + shifts[second] @ cell
        angles = add_at(self.radial((arm * other).sum(1, keepdim=True)).tanh(), second, len(source))
        return self.pool(self.head(self.embed(z) + add_at(angles, target, len(z))))


def with_triplets():
    (data,) = crystal()
    source, target = edges = data["edge_index"]
    first, second = (target[:, None] == source).nonzero().T
    return data["z"], data["pos"], data["cell"][0], edges, data["unit_shifts"], first, second


class NearestImage(Potential):
    """Takes off whole cells along z, y and x in turn, which is right for a triangular cell."""

    def __init__(self, is_skewed=True):
        super().__init__()
        self.is_skewed = is_skewed

    def forward(self, z, pos, box):
        source, target = (~torch.eye(len(z), dtype=torch.bool)).nonzero().T
        vectors, box = pos[source] - pos[target], box if self.is_skewed else box.diag().diag()
        for axis in (2, 1, 0):
            vectors = vectors - (vectors[:, axis, None] / box[axis, axis]).round() * box[axis]
        return self.site_energies(z, vectors, source, target)


def in_a_box():
    return NUMBERS, chain(), torch.diag(torch.tensor([7.0, 7.5, 8.0]))


class GivenVectors(Potential):
    """Differentiates along the edge vectors that it is given, and makes its species one-hot."""

    def __init__(self, sign=1):
        super().__init__()
        self.sign, self.embed = sign, nn.Linear(9, 8)

    @torch.enable_grad()
    def forward(self, z, pos, edge_index, edge_vec):
        vectors = edge_vec.detach().requires_grad_()
        species = nn.functional.one_hot(z, 9).to(vectors)
        energy = self.site_energies(species, vectors, *edge_index).sum()
        (slope,) = torch.autograd.grad(energy, vectors, create_graph=self.training)
        forces = add_at(slope, edge_index[1], len(z)) - add_at(slope, edge_index[0], len(z))
        return {"energy": energy, "forces": self.sign * forces}


def without_its_cell():
    (data,) = crystal()
    pos, (source, target) = data["pos"], data["edge_index"]
    vectors = pos[source] - pos[target] + data["unit_shifts"] @ data["cell"][0]
    return data["z"], pos, data["edge_index"], vectors

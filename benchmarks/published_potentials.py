"""Small published models of atoms, each with its example and one planted fault.

Each function builds one, and imports its own library. PyG's radius_graph and triplets, and GVP's
scatter_add, need compiled packages, for which plain torch stands in.
"""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from ase.build import bulk, molecule

CUTOFF = 4.0


class Published(NamedTuple):
    """``plant(model)`` puts a fault into the model, which the law ``caught_by`` should find."""

    model: Any
    options: dict
    fault: str
    plant: Callable
    caught_by: str


def ethanol():
    atoms = molecule("CH3CH2OH")
    atoms.rattle(0.02)
    return atoms


def silicon_carbide():
    atoms = bulk("SiC", "zincblende", a=4.36).repeat((2, 1, 1))
    atoms.rattle(0.05)
    return atoms


def change_output(module, change):
    module.register_forward_hook(lambda _, arguments, output: change(output))


def _mace(atoms):
    from mace import data, modules, tools

    from e3nn import o3  # isort: skip  MACE must be imported first.

    table = tools.AtomicNumberTable(sorted(set(atoms.numbers.tolist())))
    model = modules.MACE(
        r_max=CUTOFF,
        num_bessel=6,
        num_polynomial_cutoff=5,
        max_ell=2,
        interaction_cls=modules.RealAgnosticResidualInteractionBlock,
        interaction_cls_first=modules.RealAgnosticInteractionBlock,
        num_interactions=2,
        num_elements=len(table),
        hidden_irreps=o3.Irreps("4x0e+4x1o"),
        MLP_irreps=o3.Irreps("4x0e"),
        atomic_energies=-np.arange(1.0, len(table) + 1),
        avg_num_neighbors=8,
        atomic_numbers=table.zs,
        correlation=2,
        gate=torch.nn.functional.silu,
        radial_MLP=[8],
    )
    one = data.AtomicData.from_config(data.config_from_atoms(atoms), table, CUTOFF)
    return model, tools.torch_geometric.Batch.from_data_list([one]).to_dict()


def mace_molecule():
    model, batch = _mace(ethanol())

    def plant(model):
        change_output(model.radial_embedding.cutoff_fn, torch.ones_like)

    return Published(
        model, {"example": batch, "cutoff": CUTOFF}, "no envelope", plant, "continuity"
    )


def mace_crystal():
    model, batch = _mace(silicon_carbide())
    options = {"example": {"data": batch, "compute_stress": True}, "cutoff": CUTOFF}

    def plant(model):
        change_output(model.spherical_harmonics, torch.Tensor.detach)

    return Published(model, options, "detached harmonics", plant, "forces")


def nequip_settings():
    sizes = {"num_layers": 2, "l_max": 1, "num_features": 8, "radial_mlp_width": 8}
    names = ["H", "C", "O", "Si"]
    return {"seed": 0, "r_max": CUTOFF, "type_names": names, "avg_num_neighbors": 10, **sizes}


def nequip(dtype="float32"):
    from nequip.data import AtomicDataDict, from_ase
    from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper, NeighborListTransform
    from nequip.model import NequIPGNNModel
    from nequip.utils.global_state import set_global_state

    set_global_state()
    model = NequIPGNNModel(**nequip_settings(), model_dtype=dtype)
    names = nequip_settings()["type_names"]
    typed = ChemicalSpeciesToAtomTypeMapper(names, {name: name for name in names})
    frame = NeighborListTransform(r_max=CUTOFF)(typed(from_ase(silicon_carbide())))

    def plant(model):
        harmonics = next(m for m in model.modules() if hasattr(m, "_lmax"))
        change_output(harmonics, lambda values: values.roll(1, -1))

    options = {"example": AtomicDataDict.batched_from_list([frame]), "cutoff": CUTOFF}
    return Published(model, options, "harmonics out of order", plant, "rotation")


def e3nn():
    from e3nn import o3
    from e3nn.nn.models.v2106.points_convolution import Convolution

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.irreps_in = o3.Irreps("2x0e+1x1o+1x2e")
            self.harmonics = o3.SphericalHarmonics([0, 1, 2], normalize=True)
            self.conv = Convolution(
                self.irreps_in, "0e", self.harmonics.irreps_out, "2x0e+1x1e+1x2e+1x3o", [1, 8], 4
            )

        def forward(self, x, pos, edge_index):
            vectors = pos[edge_index[0]] - pos[edge_index[1]]
            lengths = vectors.norm(dim=1, keepdim=True)
            ones = x.new_ones(len(x), 1)
            return self.conv(x, ones, *edge_index, self.harmonics(vectors), lengths)

    model, pos = Layer(), torch.randn(7, 3)
    example = model.irreps_in.randn(7, -1), pos, radius_graph(pos, 2.0)

    def plant(model):
        change_output(model.conv.lin1, torch.tanh)

    options = {"example": example, "inputs": {"x": model.irreps_in}}
    return Published(model, options, "tanh on every component", plant, "rotation")


def painn():
    # SchNetPack 2.1 imports a type variable that torch has since made private.
    torch.utils.data.dataloader.T_co = torch.utils.data.dataloader._T_co
    import schnetpack as spk

    representation = spk.representation.PaiNN(
        8, 2, spk.nn.GaussianRBF(8, CUTOFF), spk.nn.CosineCutoff(CUTOFF)
    )
    model = spk.model.NeuralNetworkPotential(
        representation,
        input_modules=[spk.atomistic.PairwiseDistances()],
        output_modules=[spk.atomistic.Atomwise(8, output_key="energy"), spk.atomistic.Forces()],
    )
    convert = spk.interfaces.AtomsConverter(spk.transform.ASENeighborList(CUTOFF))

    def plant(model):
        change_output(model.output_modules[1], lambda out: {**out, "forces": -out["forces"]})

    options = {"example": convert(silicon_carbide()), "cutoff": CUTOFF}
    return Published(model, options, "forces of the wrong sign", plant, "forces")


def chgnet():
    from chgnet.model import CHGNet, CHGNetCalculator

    sizes = dict.fromkeys(("atom_fea_dim", "bond_fea_dim", "angle_fea_dim"), 8)
    sizes |= dict.fromkeys(("atom_conv_hidden_dim", "bond_conv_hidden_dim", "mlp_hidden_dims"), 8)
    network = CHGNet(**sizes, n_conv=2, num_radial=5, num_angular=5, atom_graph_cutoff=CUTOFF)
    calculator = CHGNetCalculator(network, use_device="cpu", on_isolated_atoms="ignore")

    def plant(calculator):
        change_output(calculator.model.angle_embedding, torch.Tensor.detach)

    return Published(calculator, {"data": silicon_carbide()}, "detached angles", plant, "forces")


def gvp():
    from gnncheck.grading.running.torch_scatter_shim import contents

    sys.modules.setdefault("torch_scatter", SimpleNamespace(**contents()))
    from gvp import GVPConvLayer

    model, edges = GVPConvLayer((6, 4), (5, 2)), radius_graph(torch.randn(7, 3), 2.0)
    count = edges.shape[1]
    nodes = torch.randn(7, 6), torch.randn(7, 4, 3)
    example = nodes, edges, (torch.randn(count, 5), torch.randn(count, 2, 3))

    def plant(model):
        model.ff_func[0].wv.bias = torch.nn.Parameter(torch.ones(8))

    return Published(model, {"example": example}, "a bias on the vectors", plant, "rotation")


def radius_graph(pos, r, batch=None, loop=False, max_num_neighbors=32, **_):
    near = (pos[:, None] - pos).norm(dim=-1) < r
    if batch is not None:
        near &= batch[:, None] == batch
    if not loop:
        near.fill_diagonal_(False)
    near &= near.cumsum(1) <= max_num_neighbors
    return near.nonzero().T.flip(0)


def triplets(edge_index, num_nodes):
    j, i = edge_index
    second, first = ((j[:, None] == i) & (i[:, None] != j)).nonzero().T
    return i, j, i[second], j[second], j[first], first, second


def _pyg_options():
    from torch_geometric.nn.models import dimenet, schnet, visnet

    dimenet.radius_graph = schnet.radius_graph = visnet.radius_graph = radius_graph
    dimenet.triplets = triplets
    return {"data": [ethanol(), molecule("CH3CN")]}


def schnet():
    from torch_geometric.nn.models import SchNet

    model = SchNet(8, 8, num_interactions=2, num_gaussians=8, cutoff=CUTOFF)

    def plant(model):
        model.interaction_graph.register_forward_hook(
            lambda _, given, found: (found[0], given[0][found[0]].diff(dim=0)[0].abs().sum(1))
        )

    return Published(model, _pyg_options(), "distances along the axes", plant, "rotation")


def dimenet():
    from torch_geometric.nn.models import DimeNetPlusPlus

    model = DimeNetPlusPlus(8, 1, 2, 4, 4, 8, 3, 3, CUTOFF, output_initializer="glorot_orthogonal")

    def plant(model):
        change_output(model.sbf, lambda basis: basis.roll(1, 0))

    return Published(model, _pyg_options(), "triplets off by one", plant, "permutation")


def visnet():
    from torch_geometric.nn.models import ViSNet

    sizes = {"num_heads": 2, "num_layers": 2, "hidden_channels": 8, "num_rbf": 8}
    model = ViSNet(**sizes, cutoff=CUTOFF, derivative=True)

    def plant(model):
        change_output(model.representation_model.distance_expansion, torch.Tensor.detach)

    return Published(model, _pyg_options(), "detached radial basis", plant, "forces")


def sevennet():
    from sevenn._const import DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG as DEFAULTS
    from sevenn.model_build import build_E3_equivariant_model
    from sevenn.util import chemical_species_preprocess, unlabeled_atoms_to_input
    from torch_geometric.data import Batch

    sizes = {"channel": 4, "lmax": 1, "num_convolution_layer": 2, "weight_nn_hidden_neurons": [8]}
    scales = {"cutoff": CUTOFF, "conv_denominator": 10.0, "shift": 0.0, "scale": 1.0}
    model = build_E3_equivariant_model(
        DEFAULTS | sizes | scales | chemical_species_preprocess(["Si", "C"])
    )
    model.set_is_batch_data(True)
    data = unlabeled_atoms_to_input(silicon_carbide(), CUTOFF)
    del data["batch"]

    def plant(model):
        change_output(model.edge_embedding.spherical, torch.Tensor.detach)

    options = {"example": (Batch.from_data_list([data]),), "cutoff": CUTOFF}
    return Published(model, options, "detached harmonics", plant, "forces")


def _tensors(atoms):
    return torch.tensor(atoms.numbers), torch.tensor(atoms.positions, dtype=torch.float32)


def tensornet():
    from torchmdnet.models.model import create_model

    sizes = {"embedding_dimension": 8, "num_layers": 1, "num_rbf": 8, "max_z": 20}
    radial = {"rbf_type": "expnorm", "trainable_rbf": False, "max_num_neighbors": 64}
    head = {"output_model": "Scalar", "reduce_op": "sum", "prior_model": None, "derivative": True}
    rest = {"precision": 32, "activation": "silu", "atom_filter": -1, "cutoff_lower": 0}
    kind = {"model": "tensornet", "equivariance_invariance_group": "O(3)", "cutoff_upper": CUTOFF}
    atoms = silicon_carbide().repeat((1, 2, 2))
    batch, box = torch.zeros(len(atoms), dtype=torch.long), torch.tensor([8.5, 8.6, 9]).diag()

    def plant(model):
        change_output(model.representation_model.distance_expansion, torch.Tensor.detach)

    model = create_model(sizes | radial | head | rest | kind)
    options = {"example": (*_tensors(atoms), batch, box)}
    return Published(model, options, "detached radial basis", plant, "forces")


def m3gnet():
    from matgl.apps.pes import Potential
    from matgl.ext.ase import PESCalculator
    from matgl.models import M3GNet

    sizes = dict.fromkeys(("dim_node_embedding", "dim_edge_embedding", "units"), 8)
    sizes |= {"nblocks": 1, "max_n": 2, "max_l": 2, "cutoff": CUTOFF, "threebody_cutoff": 3.0}
    network = M3GNet(element_types=("C", "Si"), is_intensive=False, **sizes)
    calculator = PESCalculator(Potential(network), stress_unit="eV/A3")

    def plant(calculator):
        change_output(calculator.potential.model.bond_expansion, lambda v: (v + v.detach()) / 2)

    options = {"data": silicon_carbide()}
    return Published(calculator, options, "radial basis half detached", plant, "forces")


def egnn():
    from egnn_pytorch import EGNN

    def plant(model):
        model.coors_norm = torch.nn.Tanh()

    model, example = EGNN(dim=6), (torch.randn(2, 7, 6), torch.randn(2, 7, 3))
    return Published(model, {"example": example}, "tanh on every component", plant, "rotation")


def ani():
    from torchani.arch import simple_ani

    model = simple_ani(["H", "C", "O"], "wb97x-631gd", strategy="pyaev", repulsion=False)
    species, coordinates = _tensors(ethanol())

    def plant(model):
        change_output(model.aev_computer.radial.cutoff_fn, torch.ones_like)

    options = {"example": ((species[None], coordinates[None]),)}
    return Published(model, options, "no envelope", plant, "continuity")


BUILDERS = (
    *(mace_molecule, mace_crystal, nequip, e3nn, painn, chgnet, gvp, schnet, dimenet, visnet),
    *(sevennet, tensornet, m3gnet, egnn, ani),
)

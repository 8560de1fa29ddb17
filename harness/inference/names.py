"""What an argument's name suggests that it holds. What the model does with it has the last word."""

import re

_NAMES = {
    "node": "x h feat feats feature features node_feat node_feats node_features node_attr nodes "
    "input inputs",
    "node_category": "z atomic_numbers node_type node_types type_vec",
    "positions": "pos position positions coord coords coors coordinates xyz cart_coords",
    "edge_index": "edge_index edges edge_idx edge_list pos_edge_index adj_t",
    "queries": "edge_label_index neg_edge_index pairs query queries",
    "edge": "edge_attr edge_feat edge_feats edge_features edge_attrs e",
    "edge_weight": "edge_weight edge_weights",
    "edge_category": "edge_type edge_types etype",
    "batch": "batch index batch_index batch_idx batch_vec graph_index graph_ids node_batch",
    "adjacency": "adj a adjacency adj_mat adj_matrix adjacency_matrix support s",
    "cell": "cell cells lattice lattices box boxes unit_cell lattice_vectors cell_vectors",
    "periodic": "pbc pbcs periodic",
    "mask": "mask node_mask",
    "data": "data batched_data batch_data graph graphs g",
    "num_nodes": "num_nodes n n_nodes",
    "num_graphs": "num_graphs batch_size dim_size n_graphs",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_ENDS = {("src", "dst"), ("row", "col"), ("senders", "receivers"), ("source", "target"), ("u", "v")}

# Each ``..._WORDS`` is looked for inside a name, by ``says``, and stands for its plural too. Each
# ``..._NAMES`` is a list of whole names.

# Of plain integers. A function's ``*args`` shows no names, so any of those may be a size.
SIZE_WORDS = ("n", "m", "e", "num", "size", "node", "count", "len", "length", "args")
SETTING_WORDS = ("layer", "head", "step", "hop", "class", "dim", "iter", "iteration")

# Of arrays that describe a graph.
BATCH_WORDS = ("batch", "graph", "mol", "molecule", "segment")
INDEX_WORDS, INCIDENCE_WORDS = ("index",), ("incidence",)
MASK_WORDS = ("mask", "pad", "padding")
DEGREE_WORDS = ("deg", "degree", "norm")
DIRECTION_WORDS = ("vel", "velocity", "force", "normal", "vec", "vector", "direction")
EDGE_WORDS = ("edge", "bond")
NEIGHBOUR_WORDS = ("neigh", "neighbor", "neighbour", "nbr", "adj", "adjacency")

# Of the outputs of a model of atoms.
GRADIENT_WORDS, NEGATIVE_WORDS = ("grad", "gradient"), ("neg", "negative", "minus")
FORCE_WORDS, FORCE_NAMES = ("force", *GRADIENT_WORDS), ("forces", "force")
ENERGY_WORDS, ENERGY_NAMES = ("energy",), ("energy", "total_energy", "free_energy")
PER_ATOM_WORDS = ("per_atom", "peratom", "mean", "avg")
STRESS_WORDS = ("stress", "virial")
TARGET_WORDS = ("energy", "force", "stress", "virial", "dipole")

# Of its inputs. A shift that is named with one of WHOLE_CELL_WORDS counts cells, and not lengths.
FRACTIONAL_WORDS = ("frac", "fractional", "scaled_pos", "scaled_position")
SHIFT_WORDS = ("shift", "offset", "image")
WHOLE_CELL_WORDS = ("unit", "cell", "image", "pbc")
EDGE_COUNT_WORDS = ("neighbor", "neighbour", "edge", "nedge", "pair", "npair")
ATOM_COUNT_WORDS = ("natom", "n_atom", "num_atom", "num_node")
_SPREADS = "std stds stdev var variance sigma uncertainty error errors err loss mask weight weights"
_ATOMIC_NUMBERS = "z zs atomic_number atomic_numbers atomic_nums numbers"
_SPECIES = f"{_ATOMIC_NUMBERS} species elements element atoms atom_type atom_types node_attrs"


def role_of(name: str) -> str | None:
    return _ROLES.get(name.lower().lstrip("_"))


def words_of(path: str) -> list[str]:
    """The names in a path such as ``data['pos']``, outermost first."""
    return re.findall(r"[^\W\d]\w*", path)


def last_word(path: str) -> str:
    words = words_of(path)
    return words[-1] if words else path


def is_atomic_number(path: str) -> bool:
    return last_word(path).lower().lstrip("_") in _ATOMIC_NUMBERS.split()


def is_species(path: str) -> bool:
    return last_word(path).lower().lstrip("_") in _SPECIES.split()


def is_spread(path: str) -> bool:
    """Whether it says how sure a prediction is, or how much it counts, as ``forces_std`` does."""
    return not set(last_word(path).lower().split("_")).isdisjoint(_SPREADS.split())


def says(name: str, words: tuple[str, ...]) -> bool:
    """Whether it has one of them as a whole word: ``nodeVel`` says "vel", and ``levels`` not."""
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    spaced = f"_{'_'.join(parts).lower()}_"
    for word in words:
        forms = (word, f"{word}s", f"{word}es", f"{word.removesuffix('y')}ies")
        if any(f"_{form}_" in spaced for form in forms):
            return True
    return False


def path_says(path: str, words: tuple[str, ...]) -> bool:
    """The same for the last name in a path, such as ``data['pos']``."""
    return says(last_word(path), words)


def is_bare_size(name: str) -> bool:
    """``B`` or ``size``, as a pooling function calls its number of graphs."""
    return name.lower() in ("b", "size")


def is_label(name: str) -> bool:
    """Whether an array is by its name a target or a split, which a model has no need to read."""
    return bool(re.fullmatch(r"y|idx|\w*label|(train|val|test)_mask", name))


def is_weight(name: str) -> bool:
    """Whether an argument is by its name a model's weights, such as ``params`` or ``W1``."""
    words = "w|ws|b|weights?|bias(es)?|kernel|theta|params?|parameters|variables"
    is_named = re.fullmatch(rf"(\w+_)?({words})(\d+|_\w+)?", name.lower())
    return bool(is_named) and not says(name, ("edge", "node"))


def is_state(name: str) -> bool:
    """Whether an argument is by its name a model's statistics, which are not trained."""
    return name.lower() in ("state", "model_state", "batch_stats")


def are_ends(first: str, second: str) -> bool:
    """Whether two names are those of the sources and the targets of edges."""
    words = [name.lower().split("_") for name in (first, second)]
    return any(source in words[0] and target in words[1] for source, target in _ENDS)


def is_transposed(name: str) -> bool:
    """PyG's ``adj_t`` has the targets on its rows."""
    return name.lower().endswith("adj_t")

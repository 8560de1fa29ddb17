"""A Hypothesis strategy that draws complete inputs for one model, for users' own tests.

It has a file of its own so that Hypothesis is imported only when ``Spec.strategy`` is called.
"""

import numpy as np
from hypothesis import strategies as st

from gnncheck.generators.choices import with_choices
from gnncheck.generators.features import CORNER_STYLES, ORDINARY, Style
from gnncheck.generators.spec.schema import Schema
from gnncheck.generators.strategies import DEFAULT_MAX_NODES, graphs
from gnncheck.reference.graphs.graph import Graph


def graphs_for(schema: Schema, max_nodes: int | None) -> st.SearchStrategy[Graph]:
    """Inputs for one model, which shrink to few nodes and edges and to ordinary features."""
    domain = schema.domain
    least = domain.fewest_nodes
    most = max_nodes or max(DEFAULT_MAX_NODES, least + 4)
    most = min(most, domain.max_nodes or most)

    def as_input(structure: Graph, seed: int, style: Style) -> Graph:
        rng = np.random.default_rng(seed)
        structure = domain.vary(domain.repair(structure, rng), rng)
        return with_choices(schema.make_input(structure, rng, style), rng)

    structures = graphs(min_nodes=least, max_nodes=most, connected=domain.connected)
    styles = st.just(ORDINARY) | st.sampled_from(CORNER_STYLES)
    seeds = st.integers(0, 2**32)
    return st.builds(as_input, structures, seeds, styles).filter(schema.admits)

"""The arrays in which a graph carries the types of its nodes and edges."""

#: The node array and the edge array that hold a typed graph's types, as numbers.
TYPE = "_type"
#: The nodes of a sampled subgraph that are asked about are of this type, and marked in this array.
SEED_TYPE, IS_SEED = "seed", "is_seed"

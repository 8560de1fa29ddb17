"""The names of the arrays in which a heterogeneous graph stores its node and edge types."""

#: The node array and the edge array that hold a typed graph's types, as numbers.
TYPE = "_type"
#: In a sampled subgraph, the nodes that are asked about are the seeds. They count as this type.
SEED_TYPE = "seed"
#: The node array that is 1 for the seeds.
IS_SEED = "is_seed"

"""Part 2: the architectures that try to go past colour refinement."""

TOPICS = {
    "pna": "Principal neighbourhood aggregation",
    "ign": "The equivariant GNN of order two",
    "ppgn": "The provably powerful graph network",
    "ring": "RingGNN",
    "sparse_wl": "The sparse WL-GNN",
    "lrga": "Low-rank attention",
    "gsn": "The substructure network",
    "hierarchy": "The hierarchy of WL tests",
    "universal": "Universal approximation",
    "limits": "Limits of message passing",
    "index_pe": "Index encodings",
    "smp": "Structural message passing",
    "laplacian_pe": "Laplacian encodings",
    "link": "Link prediction",
    "sets": "Sets",
}

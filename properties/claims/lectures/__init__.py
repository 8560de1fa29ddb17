"""Part 1: filters, attention, readouts, spectra, colour refinement and GIN."""

TOPICS = {
    "leaky_relu": "Leaky ReLU",
    "filter": "Graph filters",
    "gat": "Graph attention",
    "readout": "Readouts",
    "multiset": "Aggregating multisets",
    "isomorphism": "Isomorphism",
    "spectrum": "The spectral test",
    "degrees": "The degree test",
    "wl": "Colour refinement and the WL test",
    "gin": "The graph isomorphism network",
}

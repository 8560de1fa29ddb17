"""Laws about what a model can and cannot tell apart. Each is tried on pairs of graphs."""

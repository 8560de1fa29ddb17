"""Records: what a model gave for some graphs and weights, to compare a later version with."""

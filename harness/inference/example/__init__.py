"""Reads a spec off one real call, from its shapes, its values and what the model does with them."""

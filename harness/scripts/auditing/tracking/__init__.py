"""Tracks labels, pairs of nodes and edges through a running training script. It judges nothing."""

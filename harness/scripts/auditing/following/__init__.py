"""Follows labels, pairs of nodes and edges through a running script. It judges nothing."""

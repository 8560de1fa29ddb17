"""Compares two models: matches their weights, writes the map as code, and places a difference."""

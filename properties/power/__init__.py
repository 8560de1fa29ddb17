"""Measuring which graphs a model tells apart."""

"""Exact tests that tell graphs apart, and exact counts of substructures."""

"""Learns from trial calls what the rows of each output are."""

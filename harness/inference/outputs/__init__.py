"""Learns from trial calls what the rows of each output are. Start at ``learning.py``."""

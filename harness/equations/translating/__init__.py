"""Turns one recorded call into terms, and holds each against the tensor that it stands for."""

"""Builds and calls one definition, in this process or in a sandbox."""

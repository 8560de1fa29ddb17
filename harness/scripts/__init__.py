"""Runs a user's script without letting it destroy files, and takes its model for ``watch``."""

"""The lectures' statements, as claims that can be run.

The modules here are the machinery. The claims are in the subpackages, one module a topic.
"""

"""The rules of an audit. Each reads the evidence of a run, and gives its results."""

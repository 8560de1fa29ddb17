"""Gives the fields of a spec their spatial kinds: by name, by their values and by trial."""

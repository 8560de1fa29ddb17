"""Turns a target, such as a file or a notebook and a name, into the object that it names."""

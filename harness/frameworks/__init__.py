"""Arrays and graphs of frameworks other than torch and PyG. None is imported until it is used."""

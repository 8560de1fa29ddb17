"""The built-in laws, and the registry of all laws by name."""

"""From graphs to a model's arguments and from its result to outputs, by the spec alone."""

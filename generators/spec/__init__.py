"""The spec: one statement of what a model's inputs and outputs are."""

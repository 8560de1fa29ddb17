"""The tensor operations and input checks that layers are built from."""

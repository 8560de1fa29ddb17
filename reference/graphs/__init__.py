"""The graph value, and its conversions to and from other forms."""

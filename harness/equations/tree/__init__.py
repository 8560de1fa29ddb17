"""An equation as a tree of terms, with its algebra and its value on a graph. It needs no torch."""

"""Laws for any model, and claims about the reference components."""

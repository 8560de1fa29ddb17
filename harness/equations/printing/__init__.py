"""Writes a tree of terms as lines of text, LaTeX or MathML, with a legend."""

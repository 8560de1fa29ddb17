"""The spec: one statement of what a model's inputs and outputs are.

A ``Spec`` holds a ``Field`` for each array. A field has *rows* (what there is one row for, such as
nodes), a *kind* (what the values mean) and a *layout* (how several graphs share the array). The
``Schema`` follows from the spec, and makes random graphs that carry every array it needs.
"""

"""Works out the equation that a model computes, tests it, and prints it as a paper would.

``describing`` is the way in. ``tree`` defines the expressions of an equation and evaluates them,
and ``translating`` derives them from the torch operations of one call. ``verifying`` tests the
result against the model on other graphs. ``printing`` typesets the equation, and ``known`` names
the well-known layer that it equals, if any.
"""

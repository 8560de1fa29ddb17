"""Names the well-known layer that a model computes, if there is one."""

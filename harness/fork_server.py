"""The fork server's first import. It makes the rest, such as torch, quicker to load and to fork."""

import gc
import os

# What is imported stays alive, so scanning it is wasted, and in a child would copy its pages.
gc.disable()
os.register_at_fork(before=gc.freeze, after_in_child=gc.enable)

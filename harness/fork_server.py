"""Imported first by the fork server, to keep garbage collection from slowing imports and forks."""

import gc
import os

# Imported objects stay alive, so scanning them for garbage is wasted. In a child, the scan would
# also write to their memory pages, and so force the pages to be copied.
gc.disable()
os.register_at_fork(before=gc.freeze, after_in_child=gc.enable)

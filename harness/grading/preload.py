"""Imports and warms up in the fork server what marking needs, so each fork starts with it."""

import gc
from contextlib import suppress
from importlib import import_module

import torch
from torch_geometric.utils import softmax

from gnncheck.generators.families import atlas
from gnncheck.grading.running import shims
from gnncheck.instruments.biases import biases
from gnncheck.sandbox import isolation

# Every job imports the main module again, and with it the command line.
for _name in "gnncheck.cli", "gnncheck.grading.classroom", "gnncheck.grading.jobs":
    import_module(_name)
with suppress(ImportError):
    import_module("IPython.core.inputtransformer2")

torch.set_num_threads(1)  # A pool of threads would not survive the fork.
# Each of these does some work the first time that it is called.
_layer, _features = torch.nn.Linear(2, 2), torch.eye(2)
softmax(_layer(_features).detach(), torch.arange(2))
biases(lambda: _layer(_features), dict(_layer.named_parameters()), [_features])
atlas(1)
shims.modules()
isolation.library_folders()
# Garbage collection in a child would otherwise touch, and so copy, every page of these objects.
gc.freeze()

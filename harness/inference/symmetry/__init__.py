"""Tests a guess about an example's arrays by renumbering the supposed nodes and calling the model.

A correct GNN gives the same outputs, reordered, when the rows of ``x`` and the node ids in
``edge_index`` are renumbered together. So the renumberings that keep a model's outputs show where
its nodes are. Start at ``places.py`` and ``search.py``. Nothing here reads an argument's name.
"""

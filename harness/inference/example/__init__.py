"""Works out a spec from one real call that the user gave: from its shapes, values and indexing.

Start at ``reading.py``. It has ``leaves.py`` take the call apart into its arrays, ``watching.py``
see what the model indexes with them, and ``rules.py`` decide what each holds. ``graphs.py`` then
rebuilds the user's graphs, and ``fitting.py`` fits the ranges of values to them. Most other files
hold the rules for one sort of array, or answer one question for those rules.
"""

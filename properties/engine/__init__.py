"""The engine, which checks any law on any model, and knows none of them by name.

Read ``law.py`` and ``model.py`` for what it is given, and then ``search.py`` for what it does.
"""

"""The work behind ``gnncheck expressivity``, which counts the pairs of graphs that a model splits.

``measure`` is the way in. ``inputs`` reads the graphs, and ``features`` fits them to a model.
``models`` decides what to run, ``observer`` runs it, and ``spreading`` shares it between processes.
``report`` presents the counts.
"""

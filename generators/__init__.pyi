from .families import random_graph as random_graph
from .strategies import batches as batches
from .strategies import graphs as graphs
from .strategies import multisets as multisets
from .strategies import permutations as permutations
from .strategies import relabelled_pairs as relabelled_pairs

from .families import random_graph as random_graph

from .reference.errors import InputError as InputError
from .reference.graph import Graph as Graph

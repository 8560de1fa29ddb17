from .errors import InputError as InputError
from .graph import Graph as Graph

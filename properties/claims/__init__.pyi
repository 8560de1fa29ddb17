from .catalogue import all_claims as all_claims
from .catalogue import find_claim as find_claim
from .claim import Claim as Claim
from .claim import Inputs as Inputs
from .claim import holds as holds
from .claim import refuted as refuted
from .inputs import any_graph as any_graph
from .search import run_claim as run_claim

"""Names the function that gave a tensor its values, in the few cases where an audit must know.

    F.cross_entropy(out.softmax(1), y)      # The last op is `SOFTMAX`, but this loss takes logits.

Copying or reshaping a tensor keeps its last op. Arithmetic resets it to ``OTHER``.
"""

from enum import Enum


class LastOp(Enum):
    """The value of each member is its name in a report."""

    OTHER = "other"
    SOFTMAX = "softmax"
    SIGMOID = "sigmoid"
    #: ``log``, ``log_softmax`` or ``log_sigmoid``.
    LOG = "log"
    #: ``log_softmax(dim=0)`` of a matrix.
    LOG_ACROSS_ROWS = "log across rows"
    #: A softmax or a sigmoid of what were probabilities already.
    PROBABILITIES_TWICE = "probabilities twice"
    #: ``log_softmax`` or ``log_sigmoid`` of what were probabilities already.
    LOG_PROBABILITIES_TWICE = "log-probabilities twice"
    #: The ``z.T`` of ``z @ z.T``, where ``z`` is the output of message passing.
    TRANSPOSE = "transpose"
    #: A look-up in a table of embeddings.
    EMBEDDING = "embedding"

    @property
    def gives_probabilities(self) -> bool:
        return self in (LastOp.SOFTMAX, LastOp.SIGMOID)

    @property
    def gives_probabilities_or_logs(self) -> bool:
        return self not in (LastOp.OTHER, LastOp.TRANSPOSE, LastOp.EMBEDDING)

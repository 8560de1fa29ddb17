"""Graphs sorted into classes, so that a test or a model tells apart those in different classes."""

from dataclasses import dataclass

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.palette import number_rows


@dataclass(frozen=True)
class Partition:
    """Which of some graphs were told apart. Each array has one entry for each graph.

    Attributes:
        classes: the number of its class. Graphs with different numbers are separated.
        unsure: true if it is neither separated from its classmates nor known to tie with them.
        unusable: true if it gave no output, and so is not compared with any other.
    """

    classes: Array
    unsure: Array
    unusable: Array

    @classmethod
    def exact(cls, classes: Array) -> "Partition":
        """The partition by an exact test, which leaves no graph in doubt."""
        return cls(classes, np.zeros(len(classes), bool), np.zeros(len(classes), bool))

    def of(self, which: Array) -> "Partition":
        """The partition of only the graphs that ``which`` selects, with the classes renumbered."""
        return Partition(number_rows(self.classes[which]), self.unsure[which], self.unusable[which])

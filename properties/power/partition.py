"""The outcome of comparing graphs, by an exact test or by a model."""

from dataclasses import dataclass

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.palette import number_rows


@dataclass(frozen=True)
class Partition:
    """What a test or a model made of some graphs.

    Attributes:
        classes: a number for each graph. Graphs with different numbers are separated.
        unsure: graphs that are neither separated from their classmates nor known to tie with them.
        unusable: graphs that gave no output, and are not compared with any other.
    """

    classes: Array
    unsure: Array
    unusable: Array

    @classmethod
    def exact(cls, classes: Array) -> "Partition":
        return cls(classes, np.zeros(len(classes), bool), np.zeros(len(classes), bool))

    def of(self, which: Array) -> "Partition":
        """The part for some of the graphs."""
        return Partition(number_rows(self.classes[which]), self.unsure[which], self.unusable[which])

"""Collects what the searches of a check could not try, for the notes of its report."""

from dataclasses import dataclass, field

from gnncheck.properties.engine.advice import ResultWithAdvice
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Setup


@dataclass
class LeftOut:
    """What the searches of one check had to leave out, as lines for its report.

    Attributes:
        refusals: errors that the model raised on graphs unlike the user's, which are no faults.
        errors: other errors, each of which left some cases undecided.
        parts: the parts of laws that could not be run or decided.
    """

    refusals: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)

    def add(self, law: Law, found: ResultWithAdvice) -> None:
        """Take in what one law's searches left out.

        Refusals in training mode are not noted, since every batch norm refuses a single row there.
        """
        searched = found.main.result
        runs_in_training = law.mode(Setup()).training
        if searched.refusal and not runs_in_training:
            self.refusals.append(searched.refusal)
        if searched.error:
            self.errors.append(f"{law.name} left out cases on which {searched.error}")
        self.parts += found.not_tried

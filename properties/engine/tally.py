"""Counts the cases that really tested a law."""

from collections import Counter
from collections.abc import Collection, Iterable

from gnncheck.properties.engine.findings import Comparison, Observation
from gnncheck.properties.engine.judge import JudgedFinding
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import only_row
from gnncheck.properties.engine.tolerance import Verdict


class Tally:
    """``needed`` decisive cases make a pass. ``outputs`` are the paths of the model's own."""

    def __init__(self, needed: int, outputs: Collection[str]) -> None:
        self._needed, self._outputs = needed, set(outputs)
        self.tried = self._held = 0
        #: The errors on graphs that the model is not meant for.
        self.refusals: list[str] = []
        #: The first error that left a case undecided.
        self.error = ""
        self._reasons = {Verdict.UNSURE: Counter[str](), Verdict.VACUOUS: Counter[str]()}
        self._flat_outputs: Counter[bytes] = Counter()

    def add(self, judged: JudgedFinding) -> None:
        finding = judged.finding
        if judged.verdict is not Verdict.VACUOUS:
            self.tried += 1
        if judged.verdict is Verdict.HOLDS:
            self._held += 1
            if isinstance(finding, Comparison):
                assert not isinstance(finding.expected, Exception)
                # What a user's law derives from the outputs may well be constant.
                own = finding.expected.keys() <= self._outputs
                if own and (row := only_row(finding.expected)) is not None:
                    self._flat_outputs[row] += 1
        elif judged.reason and judged.verdict in self._reasons:
            self._reasons[judged.verdict][judged.reason] += 1
        if isinstance(finding, Observation) and isinstance(finding.error, OutsideDomain):
            self.refusals.append(finding.message)
        if isinstance(finding, Observation) and isinstance(finding.error, ModelError):
            self.error = self.error or finding.message

    def extend(self, judged_findings: Iterable[JudgedFinding] | None) -> bool:
        """Add the judged findings of a joint round, and say whether there was one."""
        for judged in judged_findings or ():
            self.add(judged)
        return judged_findings is not None

    @property
    def decisive(self) -> int:
        """An output that is the same constant on most graphs keeps any law, and shows nothing."""
        constant = max(self._flat_outputs.values(), default=0)
        return self._held - (constant if 2 * constant > self._held else 0)

    @property
    def enough(self) -> bool:
        return self.decisive >= self._needed and 2 * self.decisive >= self.tried

    def shortfall(self) -> str:
        reasons = self._reasons[Verdict.UNSURE] or self._reasons[Verdict.VACUOUS]
        usual = [reason for reason, _ in reasons.most_common(1)]
        if self.decisive < self._held:
            usual = ["the output was constant"]
        return ": ".join([f"only {self.decisive} of {self.tried} cases were decisive", *usual])

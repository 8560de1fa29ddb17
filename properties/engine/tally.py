"""Counts the cases that really tested a law."""

from collections import Counter
from collections.abc import Sequence

from gnncheck.properties.engine.judge import Ruling
from gnncheck.properties.engine.law import Comparison, Law, Verdict
from gnncheck.properties.engine.outputs import Output


class Tally:
    def __init__(self, law: Law, outputs: Sequence[str]) -> None:
        self._outputs = set(outputs)
        self._law, self.tried, self._held = law, 0, 0
        self._reasons: Counter[str] = Counter()
        self.idle_reasons: Counter[str] = Counter()
        self._flat_outputs: Counter[bytes] = Counter()

    def add(self, ruling: Ruling) -> None:
        self.tried += ruling.verdict is not Verdict.VACUOUS
        if ruling.verdict is Verdict.HOLDS:
            self._held += 1
            if isinstance(ruling.finding, Comparison):
                assert not isinstance(ruling.finding.expected, Exception)
                # What a user's law derives from the outputs may well be constant.
                own = ruling.finding.expected.keys() <= self._outputs
                if own and (row := only_row(ruling.finding.expected)) is not None:
                    self._flat_outputs[row] += 1
        elif ruling.reason:
            (self._reasons if ruling.verdict is Verdict.UNSURE else self.idle_reasons)[
                ruling.reason
            ] += 1

    @property
    def decisive(self) -> int:
        """An output that is the same constant on most graphs keeps any law, and shows nothing."""
        constant = max(self._flat_outputs.values(), default=0)
        return self._held - (constant if 2 * constant > self._held else 0)

    @property
    def enough(self) -> bool:
        return self.decisive >= self._law.cases and 2 * self.decisive >= self.tried

    def shortfall(self) -> str:
        usual = [reason for reason, _ in (self._reasons or self.idle_reasons).most_common(1)]
        if self.decisive < self._held:
            usual = ["the output was constant"]
        return ": ".join([f"only {self.decisive} of {self.tried} cases were decisive", *usual])


def only_row(output: Output) -> bytes | None:
    first = b""
    for _, values in output.values():
        row = values[:1].tobytes()
        if row != values[-1:].tobytes() or not (values == values[:1]).all():
            return None
        first += row
    return first

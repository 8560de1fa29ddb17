"""Counts how many cases really tested a law, so that a pass is never one that tested nothing.

A case is *tried* unless there was nothing in it to test. It is *decisive* if the law plainly held
on it. One that breaks the law ends the search instead. A pass needs enough decisive cases, and they
must be at least half of those tried.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from gnncheck.properties.engine.findings import Comparison, Observation
from gnncheck.properties.engine.judge import JudgedFinding
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import only_row
from gnncheck.properties.engine.tolerance import Verdict


class Tally:
    """The count for one search of one law.

    Args:
        needed: how many decisive cases make a pass.
        outputs: the paths of the model's own outputs, which should vary from case to case.
    """

    def __init__(self, needed: int = 0, outputs: Collection[str] = ()) -> None:
        self._needed = needed
        self._outputs = set(outputs)
        self.tried = 0
        self._held = 0
        #: The errors on graphs that the model is not meant for.
        self.refusals: list[str] = []
        #: The first error that left a case undecided.
        self.error = ""
        #: How often each reason was given for a case that was not decisive.
        self._reasons = {Verdict.UNSURE: Counter[str](), Verdict.VACUOUS: Counter[str]()}
        #: For each constant output, how many of the cases that held gave it. An output is constant
        #: if each of its arrays repeats one row, and ``only_row`` gives those rows as the key.
        self._repeated_rows: Counter[bytes] = Counter()

    def add(self, judged: JudgedFinding) -> None:
        finding = judged.finding
        if judged.verdict is not Verdict.VACUOUS:
            self.tried += 1
        if judged.verdict is Verdict.HOLDS:
            self._held += 1
            if isinstance(finding, Comparison):
                self._note_repeated_row(finding)
        elif judged.reason and judged.verdict in self._reasons:
            self._reasons[judged.verdict][judged.reason] += 1

        if isinstance(finding, Observation):
            if isinstance(finding.error, OutsideDomain):
                self.refusals.append(finding.message)
            elif isinstance(finding.error, ModelError) and not self.error:
                self.error = finding.message

    def extend(self, judged_findings: Iterable[JudgedFinding]) -> None:
        for judged in judged_findings:
            self.add(judged)

    def _note_repeated_row(self, comparison: Comparison) -> None:
        output = comparison.expected
        assert not isinstance(output, Exception)
        # Only the model's own outputs count. What a user's law derives from them may be constant.
        is_models_own = output.keys() <= self._outputs
        if is_models_own and (row := only_row(output)) is not None:
            self._repeated_rows[row] += 1

    @property
    def decisive(self) -> int:
        """The cases on which the law held, less those that prove nothing.

        An output that is the same constant on most graphs keeps any law.
        """
        constant = max(self._repeated_rows.values(), default=0)
        is_constant_on_most = 2 * constant > self._held
        if is_constant_on_most:
            return self._held - constant
        return self._held

    @property
    def enough(self) -> bool:
        """Whether the cases so far make a pass."""
        return self.decisive >= self._needed and 2 * self.decisive >= self.tried

    def shortfall(self) -> str:
        """Why the cases do not make a pass, in words for the report."""
        count = f"only {self.decisive} of {self.tried} cases were decisive"
        if self.decisive < self._held:
            return f"{count}: the output was constant"
        reasons = self._reasons[Verdict.UNSURE] or self._reasons[Verdict.VACUOUS]
        if not reasons:
            return count
        [(commonest, _)] = reasons.most_common(1)
        return f"{count}: {commonest}"

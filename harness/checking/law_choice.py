"""Which laws a check runs, and which of them the user expects to fail."""

from dataclasses import replace

from gnncheck.options import Options
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.search import Status
from gnncheck.properties.laws.registry import LAWS, find_law
from gnncheck.reference.errors import InputError
from gnncheck.reports.report import Result


class LawChoice:
    """Reads the options ``laws`` and ``expected_failures``.

    Args:
        of_two_models: the law that compares two models, if any. It counts as asked for.

    Raises:
        InputError: if either names a law that does not exist.
    """

    def __init__(self, options: Options, of_two_models: Law | None = None) -> None:
        self._asked = [find_law(law) for law in options.get("laws") or ()]
        self._expected_failures = options.get("expected_failures") or {}
        # A law of the user's own is known only from `laws`. Any other name must be built in.
        for name in self._expected_failures.keys() - {law.name for law in self._asked}:
            find_law(name)
        if of_two_models is not None:
            self._asked.append(of_two_models)

    def for_model(self, model: Model) -> list[Law]:
        """The laws that were asked for, each once, or else the default ones for this model."""
        if self._asked:
            return list(dict.fromkeys(self._asked))
        usual = [law for law in LAWS.values() if law.is_default_for(model)]
        unchecked = self._expected_failures.keys() - {law.name for law in usual}
        if unchecked:
            name = min(unchecked)
            raise InputError(f"{name} is expected to fail, but is not checked: add it to laws")
        return usual

    def for_any_model(self) -> list[Law]:
        """The laws that are sure to be checked, before anything is known of the model."""
        if self._asked:
            return self._asked
        # Each of these two fields may also be a function of the model.
        return [law for law in LAWS.values() if law.default is True and law.required is True]

    def names(self, law: Law) -> bool:
        """Whether the user named this law, which makes it required of any model."""
        was_asked = any(asked.name == law.name for asked in self._asked)
        return was_asked or law.name in self._expected_failures

    def against_expectation(self, law: Law, result: Result) -> Result:
        """The result once ``expected_failures`` is applied.

        An expected failure is excused. If the law was expected to fail and does not, that fails.
        """
        reason = self._expected_failures.get(law.name)
        if reason is None or result.status is Status.INCONCLUSIVE:
            return result
        if result.status is Status.FAILED:
            return replace(result, status=Status.EXPECTED_FAILURE, reason=reason)
        instead = "passed" if result.status is Status.PASSED else "does not apply"
        stale = f"expected to fail ({reason}), but it {instead}: remove the expected failure"
        return replace(result, status=Status.FAILED, reason=stale)

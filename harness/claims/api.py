"""``gnncheck.run_claims``."""

from gnncheck.claims.report import ClaimsReport
from gnncheck.claims.running import list_claims, outcomes_of
from gnncheck.claims.selection import ClaimOptions, Components


def run_claims(
    *names: str,
    part: int | None = None,
    components: Components | None = None,
    profile: str = "default",
    seed: int = 0,
    device: str = "cpu",
) -> ClaimsReport:
    """Run the lectures' claims in this process, as ``gnncheck claims`` does.

    Args:
        names: claim ids such as ``"wl.complete"``, or topics such as ``"gin"``. All by default.
        part: only part 1 (up to GIN) or part 2 (the architectures beyond it).
        components: your own in place of the reference's, as in ``{"GINLayer": MyGIN}``. Only the
            claims that use one are run.
        profile: ``"quick"``, ``"default"`` or ``"thorough"``.
        seed: fixes every case and weight.
        device: cpu, cuda or cuda:N.
    """
    options = ClaimOptions(names, part, seed, device, profile, components or {})
    entries = list_claims(options)
    return ClaimsReport.of(options, entries, outcomes_of(entries, options))

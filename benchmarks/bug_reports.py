"""What the default check finds in faults from public bug reports, and in their twins."""

import sys
from collections import Counter

import torch

import gnncheck
import measuring  # noqa: F401
from models import further_reports, unseen_reports


def findings(kind, faulty):
    """The laws that failed, those that gave advice, and whether it was left undecided."""
    torch.manual_seed(0)
    try:
        report = gnncheck.check(kind(faulty), example=kind.example()).to_dict()
    except gnncheck.InputError:
        return [], [], True
    failed = [each["law"] for each in report["results"] if each["status"] == "failed"]
    return failed, [each["law"] for each in report.get("advice", ())], not (report["ok"] or failed)


def measure(models):
    """Print each verdict and the counts. Returns how many twins failed."""
    counts = Counter()
    for kind in models:
        failed, advice, undecided = findings(kind, faulty=True)
        alarms, twin_advice, twin_undecided = findings(kind, faulty=False)
        # A law that also blames the twin has not found the fault.
        failed = [law for law in failed if law not in alarms]
        advice = [law for law in advice if law not in twin_advice]
        counts.update(
            failed=bool(failed),
            advice_only=bool(advice and not failed),
            undecided=undecided,
            twins_failed=bool(alarms),
            twins_with_advice=bool(twin_advice),
            twins_undecided=twin_undecided,
        )
        said = f"fails {failed}, advice {advice}; twin fails {alarms}, advice {twin_advice}"
        print(f"{kind.__name__:<26}{said}", flush=True)
    print(f"of {len(models)}: {dict(counts)}")
    return counts["twins_failed"]


def main():
    return bool(measure(unseen_reports.MODELS) + measure(further_reports.MODELS))


if __name__ == "__main__":
    sys.exit(main())

"""What the tests of ``gnncheck.audit`` share."""

import torch

import gnncheck


def audited(experiment, *arguments):
    """The report of a seeded experiment, every call of which the audit could follow."""
    torch.manual_seed(0)
    with gnncheck.audit() as run:
        experiment(*arguments)
    assert not run.report.notes
    return run.report


def fit(model, losses, epochs=5):
    """Take a step for each loss that ``losses()`` gives, in each epoch."""
    optimiser = torch.optim.SGD(model.parameters(), 0.001)
    for _ in range(epochs):
        for loss in losses():
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    model.eval()

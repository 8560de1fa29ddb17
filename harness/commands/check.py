"""``gnncheck check``."""

import ast
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit


def check(
    *targets: str,
    laws: list[str] | None = None,
    seed: int | None = None,
    device: str | None = None,
    json: Path | None = None,
    html: Path | None = None,
    features: int | None = None,
    edge_features: int | None = None,
    inputs: Annotated[list[str] | None, Parameter(name="--input")] = None,
    output: str | None = None,
    domain: list[str] | None = None,
    example: str | None = None,
    data: str | None = None,
    call: str | None = None,
    transform: str | None = None,
    weights: str | None = None,
    training: bool = False,
    hops: int | None = None,
    positions: str | None = None,
    same: str | None = None,
    expect_failure: list[str] | None = None,
    store: str | None = None,
    no_store: bool = False,
    timeout: float | None = None,
    workers: int = 1,
    scheduler: str | None = None,
) -> Exit:
    """Check models against the laws, and show the smallest graph that breaks one.

    Args:
        targets: package.module:Name, file.py:Name or notebook.ipynb:Name, with literal arguments
            if needed. By default, those in pyproject.toml.
        laws: The laws to check, by name or as targets. By default, the ten default laws.
        seed: Seeds the model's weights and the search. By default 0.
        device: cpu, cuda or cuda:N.
        json: Write the reports to this file.
        html: Write a page with the graphs drawn to this file.
        features: The width of the node features.
        edge_features: The width of the edge features.
        inputs: NAME=ROLE, to say what an argument holds, as in h=node:8 or a=adjacency.
        output: What the output's rows are: node, edge, pair, query, graph or batch.
        domain: The graphs that the model is for, as in directed min_nodes=2 feature_range=0,1.
        example: A target that gives the arguments of one real call.
        data: A target that gives a sequence of PyG Data.
        call: A target for call(model, graphs), which runs the model on a list of Data.
        transform: A target that makes derived inputs from each Data.
        weights: A state dict to load. Pickled code is refused.
        training: Run in training mode, with dropout off.
        hops: How far a node may see, for the law locality.
        positions: The input that holds coordinates, for the laws about space.
        same: A second target, which the first should agree with.
        expect_failure: LAW=REASON, for a known failure. It is an error if the law holds.
        store: Where counterexamples are saved, to be tried first next time. By default .gnncheck.
        no_store: Neither save counterexamples nor try saved ones.
        timeout: Seconds without progress after which a target is stopped. By default 60.
        workers: How many targets to check at once.
        scheduler: The address of a Dask scheduler to send the targets to.
    """
    from gnncheck.checking.config import LOADED, Config, merged
    from gnncheck.checking.jobs import Job
    from gnncheck.checking.presenting import run_and_present
    from gnncheck.loading.targets import Target

    given = {
        "laws": laws
        and [
            name for word in laws for name in ([word] if ":" in word else word.split(",")) if name
        ],
        "seed": seed,
        "device": device,
        "features": features,
        "edge_features": edge_features,
        "inputs": _pairs("--input", inputs),
        "output": output,
        "domain": domain and dict(map(_domain_field, domain)),
        "example": example,
        "data": data,
        "call": call,
        "transform": transform,
        "weights": weights,
        "training": training or None,
        "hops": hops,
        "positions": positions,
        "same": same,
        "expected_failures": _pairs("--expect-failure", expect_failure),
        "store": False if no_store else store,
        "timeout": timeout,
    }
    for text in filter(None, (given[name] for name in (*LOADED, "same"))):
        Target.parse(str(text))
    config = Config.find(Path.cwd())
    chosen = targets or config.targets
    if not chosen:
        raise InputError(
            "name a model before the options, as in: gnncheck check 'net.py:Net(4, 16)'"
        )
    jobs = [Job(text, merged(config.for_model(_class_name(text), text), given)) for text in chosen]
    if len(jobs) == 1:
        Target.parse(jobs[0].target)  # With nothing else to do, say so before importing torch.
    return run_and_present(jobs, json, html, workers, scheduler)


def _class_name(target: str) -> str:
    return target.partition(":")[2].partition("(")[0].strip()


def _pairs(option: str, words: list[str] | None) -> dict[str, str] | None:
    for word in words or ():
        if "=" not in word:
            raise InputError(f"{option} takes NAME=VALUE, got {word!r}")
    return None if words is None else dict(word.split("=", 1) for word in words)


def _domain_field(word: str) -> tuple[str, Any]:
    name, _, text = word.partition("=")
    try:
        value = ast.literal_eval(text.capitalize() or "True")
    except (ValueError, SyntaxError):
        value = text
    return name.replace("-", "_"), list(value) if isinstance(value, tuple) else value

"""Tries the proposed ways to call a model, and measures the first that works."""

import inspect
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from gnncheck.binding.by_data import plans_for_data
from gnncheck.binding.by_example import plans_for_example
from gnncheck.binding.by_name import Guesser
from gnncheck.binding.layout import Probe
from gnncheck.binding.outputs import learn_outputs, twin_is_likelier
from gnncheck.binding.plan import Plan, forward_of
from gnncheck.binding.replica import Replica
from gnncheck.binding.subject import BoundModel
from gnncheck.binding.trials import SIZES, Trials
from gnncheck.generators.domain import Domain
from gnncheck.options import Options
from gnncheck.properties.engine.devices import CPU, borrowed_state, resolve_device
from gnncheck.properties.engine.subject import Batching, ModelError, OutsideDomain
from gnncheck.reference.errors import InputError

_MAX_PLANS = 800


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


@contextmanager
def quietly(seed: int, device: torch.device) -> Iterator[None]:
    """Run a model many times without its prints and warnings, and leave no trace in torch."""
    with (
        borrowed_state(seed, device),
        torch.inference_mode(False),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        redirect_stdout(_Discard()),
    ):
        yield


def bind(
    model: Any, options: Options | None = None, *, name: str | None = None, like: Plan | None = None
) -> BoundModel:
    """Work out how to call ``model``. Raises InputError with the way out if that fails.

    ``like`` is the plan of a model that probably takes the same arguments, and is tried first.
    """
    options, name = options or Options(), name or name_of(model)
    if isinstance(model, type):
        raise InputError(f"{name} is a class: pass an instance, such as {name}(...)")
    if not callable(model) and options.call is None:
        raise InputError(f"a model must be a module or a function, got {type(model).__name__}")
    if (
        options.call is None
        and getattr(forward_of(model), "__func__", None) is torch.nn.Module.forward
    ):
        raise InputError(f"{name} has no forward(): check one of its methods, or give call=")
    device = device_of(model, options)
    with quietly(0, device), redirect_stderr(_Discard()):
        try:
            master = Replica.of(model)
        except Exception as error:
            raise InputError(f"{name} cannot be copied: {type(error).__name__}: {error}") from error
        master.root.train(options.training)
        try:
            # A wrong guess can trip an assertion on a GPU, which then stays unusable.
            return _Prober(name, master, options, CPU).bind(device, like)
        except InputError:
            if device == CPU:
                raise
        return _Prober(name, master, options, device).bind(device, like)


def name_of(model: Any) -> str:
    if inspect.ismethod(model):
        return f"{type(model.__self__).__name__}.{model.__name__}"
    return str(getattr(model, "__name__", type(model).__name__))


def device_of(model: Any, options: Options) -> torch.device:
    owner = getattr(model, "__self__", model)
    weights = owner.parameters() if isinstance(owner, torch.nn.Module) else iter(())
    return resolve_device(options.device or next((weight.device for weight in weights), CPU))


class _Prober:
    def __init__(self, name: str, master: Replica, options: Options, device: torch.device) -> None:
        self._name, self._options, self._device = name, options, device
        self._trials = Trials(master, options, device)

    def bind(self, device: torch.device, like: Plan | None) -> BoundModel:
        plan, singles = self._first_working(like)
        domain = self._trials.domain(plan)
        if (
            self._trials.declared is None
            and plan.evidence.samples
            and len({p.pack.sizes("node")[0] for p in singles}) == 1
        ):
            size = singles[0].pack.sizes("node")[0]  # Built for the example's size alone.
            domain = replace(domain, min_nodes=size, max_nodes=size)
        elif self._trials.declared is None:
            plan = self._with_least_size(plan)
        layouts, batching, probes = learn_outputs(self._trials, plan, singles, self._options.output)
        if plan.stacked_twin is not None and self._options.output is None:
            twin = plan.stacked_twin
            with suppress(InputError):
                if stacked := self._trials.singles(twin):
                    learnt = learn_outputs(self._trials, twin, stacked, None)
                    if twin_is_likelier(self._trials, plan, layouts, twin, learnt):
                        plan, (layouts, batching, probes) = twin, learnt
        caller = replace(self._trials.caller(plan), device=device)
        return BoundModel(
            self._name,
            self._trials.master,
            caller,
            self._options,
            layouts,
            domain,
            batching,
            [probe.pack.graphs for probe in probes],
            [path for path in probes[0].arrays if path not in layouts],
            scouted=device != self._device,
        )

    def _with_least_size(self, plan: Plan) -> Plan:
        """A model that refuses three nodes, as one that takes k neighbours may, has a limit."""
        extent = plan.evidence.extent
        if extent is None or plan.schema.node_types:
            return plan
        sizes = range(3, min(graph.num_nodes for graph in plan.evidence.samples) + 1)
        least = next(
            (n for n in sizes if self._trials.successes(plan, [[self._trials.graph(plan, n)]])), 0
        )
        if least <= max(3, extent.min_nodes):
            return plan
        return replace(
            plan, evidence=replace(plan.evidence, extent=replace(extent, min_nodes=least))
        )

    def _plans(self) -> Iterator[Plan]:
        options = self._options
        if options.example is not None:
            return plans_for_example(self._trials.master.model, options)
        guesser = Guesser(self._trials.master, options, self._trials.declared or Domain())
        if options.data is not None or options.call is not None or options.transform is not None:
            return plans_for_data(self._trials.master.model, guesser, options)
        return guesser.plans()

    def _first_working(self, like: Plan | None) -> tuple[Plan, list[Probe]]:
        failures: list[tuple[Plan, Exception]] = []
        rigid = None
        for plan in islice(chain([like] if like else [], self._plans()), _MAX_PLANS):
            try:
                first = self._trials.run(
                    plan, [*plan.evidence.samples[:1]] or [self._trials.graph(plan, SIZES[0])]
                )
            except (ModelError, OutsideDomain) as error:
                failures.append((plan, error))
            else:
                singles = self._trials.singles(plan, first)
                sizes = {probe.pack.graphs[0].num_nodes for probe in singles}
                # If an example runs at one size only, another of its axes may be the nodes'.
                if len(sizes) > 1 or self._options.example is None:
                    return plan, singles
                rigid = rigid or (plan, singles)
        if rigid is not None:
            return rigid
        # Some models run on few sizes. Find one, and let `any_graph` tell of the rest.
        for plan, _ in failures[:6]:
            others = [
                *plan.evidence.samples[1:],
                *(self._trials.graph(plan, n) for n in range(2, 33)),
            ]
            for graph in others if self._options.example is None else ():
                with suppress(ModelError, OutsideDomain):
                    return plan, self._trials.singles(plan, self._trials.run(plan, [graph]))
        # A bare squeeze() breaks a batch of one graph, which is a fault for `any_graph` to show.
        for plan, _ in failures[:6]:
            if plan.batching is Batching.ANY_SIZES:
                pairs = [[self._trials.graph(plan, size)] * 2 for size in SIZES]
                if found := self._trials.successes(plan, pairs):
                    return plan, found
        raise self._explain(failures)

    def _explain(self, failures: Sequence[tuple[Plan, Exception]]) -> InputError:
        plan, error = failures[0]
        advice = (
            "If an argument was misread, name its role with inputs=; derived inputs need data= "
            "and transform=; any other way to call it can be given as call=."
            if plan.evidence.samples
            else "Give the width with features= (--features), an argument's role with inputs= "
            "(--input NAME=ROLE), or one real call with example= (--example), as typed graphs need."
        )
        tried = f"none of {len(failures)} guesses ran. " if len(failures) > 1 else ""
        problem = InputError(
            f"cannot call {self._name}: {tried}With {plan.describe()}, {error}\n{advice}"
        )
        problem.__cause__ = error.__cause__
        return problem

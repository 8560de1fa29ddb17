"""Plain torch that fails while a model gives two graphs one answer."""

from collections.abc import Mapping

from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.outputs import rows
from gnncheck.properties.laws.power import pairs
from gnncheck.properties.laws.power.draws import tie_tolerance


def shows_tied_graphs(failure: Failure) -> list[str]:
    """Compares all that the outputs say of each graph, in no order."""
    spec, picks = failure.model.spec, {}
    for path, field in spec.outputs.items():
        if field.rows == Level.NODE and spec.has_edges:
            picks[path] = ".flatten().sort().values"
        elif field.rows in (*pairs.WHOLE, *pairs.levels_of(spec)):
            picks[path] = ".flatten()"
    return _shows_tie(failure, picks)


def shows_tied_first_nodes(failure: Failure) -> list[str]:
    """Compares node 0 of each graph."""
    [output], picks = failure.model(failure.graphs[:1]), {}
    for path, field in failure.model.spec.outputs.items():
        if field.rows == Level.NODE:
            if field.is_blocked:  # A node's values are not side by side.
                return []
            axes = field.axes
            rows_first = f".movedim({axes}, {tuple(range(len(axes)))})" if axes else ""
            picks[path] = f"{rows_first}.flatten()[:{rows(output[path]).shape[1]}]"
    return _shows_tie(failure, picks)


def _shows_tie(failure: Failure, picks: Mapping[str, str]) -> list[str]:
    lines = []
    for name, graph in zip(("first", "second"), failure.graphs, strict=True):
        code = failure.call_code([graph])
        parts = ", ".join(code.code[path] + pick for path, pick in picks.items())
        lines += [*code.assignments, code.call, f"{name} = torch.cat([{parts}]).double()"]
    share = tie_tolerance(failure.model, failure.graphs).rounding
    return [*lines, f"assert abs(first - second).max() > {share:.0e} * abs(first).max(), first"]

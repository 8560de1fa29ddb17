"""A counterexample, which is a small input on which a model breaks a law, and its file format.

It is plain data with no model in it, so it can be saved, sent to someone, and run again.
"""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import msgspec

from gnncheck.files import write_file, write_json
from gnncheck.generators.choices import has_choices
from gnncheck.properties.engine.findings import Curve
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.placeholders import refuse_placeholder
from gnncheck.structure import Structure
from gnncheck.xyz import from_ase, is_structure_file

#: The version of the JSON files that hold counterexamples and reports.
FORMAT = 1
#: A file past either limit is refused.
MAX_FILE_BYTES = 200_000_000
MAX_NODES = 100_000
#: The fields that a replay acts on, with the type that a file must give each.
_CHECKED_TYPES = {"law": str, "weights": int, "form": str, "examples": int, "request": dict | None}


@dataclass(frozen=True, kw_only=True)
class Counterexample:
    """The smallest input found that breaks a law.

    Attributes:
        graphs: that input, as ``Graph`` values.
        described: each graph in a line of text.
        node_types: the names of the type numbers in typed graphs.
        weights: 0 if the given weights show the failure, or else the seed of the noise that does.
        form: the optional argument that was added or left out, as in "with edge_weight".
        examples: how many cases were tried until it was found.
        change: what was done between the two calls.
        message: what went wrong, or where the two outputs differ most.
        sides: the two outputs at that place, under labels such as "alone" and "in a batch".
        marked: for each graph, the nodes whose outputs are wrong.
        structures: for each graph, its points and its cell, if it has any.
        curve: for ``continuity``, the output along the path on which it jumps.
        culprit: the dotted name of the innermost submodule at fault.
        source: the file and line of that submodule, or the line that raised.
        other_source: where the second of two models parts from the first.
        reproduction: plain torch that shows the failure.
        command: runs it again through gnncheck.
        request: the target and options of the command line, if that is where it was found.
    """

    law: str
    graphs: tuple[Graph, ...]
    described: Sequence[str] = ()
    node_types: Sequence[str] = ()
    weights: int = 0
    form: str = ""
    examples: int = 1
    change: str = ""
    message: str = ""
    sides: Mapping[str, str] = field(default_factory=dict)
    marked: Sequence[Sequence[int]] = ()
    notes: Sequence[str] = ()
    structures: Sequence[Structure] = ()
    curve: Curve | None = None
    culprit: str | None = None
    source: str | None = None
    other_source: str | None = None
    reproduction: str = ""
    command: str = ""
    request: Mapping[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        values["graphs"] = [graph.to_dict() for graph in self.graphs]
        values["structures"] = msgspec.to_builtins(self.structures)
        # The round trip turns tuples into lists, so the result equals what a file gives back.
        plain: dict[str, Any] = json.loads(json.dumps({"format": FORMAT, **values}))
        return plain

    def save(self, path: Path | str) -> None:
        """As JSON, which ``replay`` reads, or as extended XYZ if the name ends in ``.xyz``."""
        if not is_structure_file(path):
            write_json(Path(path), self.to_dict())
            return
        text = io.StringIO()
        from_ase("ase.io").write(text, self.to_atoms(), format="extxyz")
        write_file(Path(path), text.getvalue())

    def to_atoms(self) -> list[Any]:
        """One of ASE's ``Atoms`` for each graph."""
        if not self.structures:
            raise InputError(f"the counterexample to {self.law} has no positions")
        found = [structure.to_atoms() for structure in self.structures]
        for atoms in found:
            atoms.info["law"] = self.law
        return found

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Counterexample":
        """The inverse of :meth:`to_dict`."""
        _require_known_format(stored)
        if sum(graph["num_nodes"] for graph in stored["graphs"]) > MAX_NODES:
            raise InputError(f"it has over {MAX_NODES} nodes")
        graphs = tuple(map(Graph.from_dict, stored["graphs"]))
        # A law's random choices, such as how to renumber the nodes, are arrays in each graph.
        if not graphs or not all(map(has_choices, graphs)):
            raise InputError("its graphs are missing or incomplete")

        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        for name, kind in _CHECKED_TYPES.items():
            if name in known and not isinstance(known[name], kind):
                raise InputError(f"its {name} is {known[name]!r}")
        known["graphs"] = graphs
        if "structures" in known:
            known["structures"] = msgspec.convert(known["structures"], list[Structure])
        if "curve" in known:
            known["curve"] = msgspec.convert(known["curve"], Curve | None)
        return cls(**known)


def read_counterexamples(path: Path) -> list[Counterexample]:
    """The counterexample in a saved file, or all those in a ``--json`` report."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it is larger than {MAX_FILE_BYTES // 10**6} MB")
        content = path.read_bytes()
        refuse_placeholder("it", content)  # Such as a Git LFS pointer in place of the file.
        stored = _stored_counterexamples(json.loads(content))
        return [Counterexample.from_dict(each) for each in stored]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except KeyError as error:
        raise InputError(f"{path} is no counterexample or report: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise InputError(f"cannot read {path} as a counterexample or report: {error}") from None


def _stored_counterexamples(content: Any) -> list[Any]:
    """A file holds one counterexample, one report, or a list of reports."""
    if "graphs" in content:
        return [content]
    reports = [content]
    if "reports" in content:
        _require_known_format(content)
        reports = content["reports"]

    stored = []
    for report in reports:
        for result in [*report["results"], *report.get("advice", ())]:
            if result["counterexample"]:
                stored.append(result["counterexample"])
    return stored


def _require_known_format(stored: Mapping[str, Any]) -> None:
    if stored["format"] != FORMAT:
        raise InputError(
            f"it has format {stored['format']!r}, and this gnncheck reads format {FORMAT}"
        )

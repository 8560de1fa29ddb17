"""Writes docs/api.md from the signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from gnncheck.options import Options, TargetOptions, flag_of, options_in

PAGE = Path(__file__).parents[1] / "api.md"
INTRODUCTION = """\
# API reference

<!-- Made from the docstrings by docs/tools/make_api.py. Edit those, and run it again. -->

Every public name. Import it from `gnncheck`, unless its section names another module."""
OPTIONS_INTRODUCTION = """\
The `**options` of `check` and the functions above. Those marked † are only for the command line and
`parametrize`. `expressivity` takes those that say how to call the model."""

#: The sections for ``gnncheck`` itself. A name goes in the first with the start of its module.
SECTIONS = {
    "Checking": ("gnncheck.checking", "gnncheck.generators.domain", "gnncheck.reference.errors"),
    "Reports": ("gnncheck.reports",),
    "Auditing an experiment": ("gnncheck.scripts",),
    "Claims, expressivity and grading": ("gnncheck.claims", "gnncheck.power", "gnncheck.grading"),
    "Graphs": ("gnncheck.reference",),
    "Specs": tuple(f"gnncheck.generators.spec.{name}" for name in ("spec", "field", "nesting")),
    "Layouts": ("gnncheck.generators.spec.layouts",),
    "Kinds": ("gnncheck.generators.spec",),
    "Writing laws and backends": ("",),
}
SUBMODULES = ("gnncheck.generators", "gnncheck.properties.claims")
#: Its docstrings are long derivations, so only their first paragraphs are shown.
COMPONENTS = "gnncheck.reference"
#: Classes whose methods are for users: all the documented ones, or those named.
METHODS: dict[str, tuple[str, ...] | None] = {
    "Report": None,
    "Counterexample": None,
    "ExpressivityReport": None,
    "Graph": None,
    "Failure": None,
    "Backend": None,
    "Model": ("call", "copy", "gradients"),
    "Spec": ("strategy", "describe", "to_dict", "from_dict"),
    "Kind": ("values", "describe"),
}
LISTS = ("Args:", "Attributes:", "Raises:")


def markdown(text: str) -> str:
    """One line, with reStructuredText's code spans and roles as Markdown's."""
    return re.sub(r":(class|func|meth):", "", " ".join(text.split())).replace("``", "`")


def parameter_text(parameter: inspect.Parameter) -> str:
    text = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
    if parameter.default is parameter.empty:
        return text
    is_plain = type(parameter.default) in (bool, int, float, str, tuple, type(None))
    return f"{text}={parameter.default!r}" if is_plain else f"{text}=..."


def signature(value: Any) -> str:
    if not callable(value):
        return ""
    # issubclass would also ask every protocol that any imported library defines.
    if inspect.isclass(value) and {Enum, Exception, Protocol} & set(value.__mro__):
        return ""
    found = inspect.signature(value).parameters.values()
    if takes_options(value):  # They have a table of their own.
        written = inspect.getargs(value.__code__)
        own = [each for each in found if each.name in (*written.args, written.varargs)]
        return f"({', '.join([*map(parameter_text, own), '**options'])})"
    words = []
    for parameter in found:
        has_star = any(word.startswith("*") for word in words)
        if parameter.kind is parameter.KEYWORD_ONLY and not has_star:
            words.append("*")
        if parameter.name != "self" and not parameter.name.startswith("_"):
            words.append(parameter_text(parameter))
    return f"({', '.join(words)})"


def takes_options(value: Any) -> bool:
    return "\nOptions:\n" in (value.__doc__ or "")


def entry(name: str, value: Any, brief: bool = False) -> Iterator[str]:
    """A list item, with one below it for each documented argument, attribute and method."""
    if not callable(value):
        yield f"- **`{name}`** is `{value!r}`."
        return
    paragraphs = inspect.cleandoc(value.__doc__ or "").split("\n\n")
    if brief:
        paragraphs = paragraphs[:1]
    prose = [each for each in paragraphs if not each.startswith((*LISTS, "Options:"))]
    yield f"- **`{name}{signature(value)}`**: {markdown(' '.join(prose))}"
    for paragraph in paragraphs:
        if paragraph.startswith(LISTS):
            heading, *items = re.split(r"\n    (?=\S)", paragraph)
            for item in items:
                names, _, text = item.partition(": ")
                verb = "Raises " if heading == "Raises:" else ""
                yield f"  - {verb}`{names}`: {markdown(text)}"
    if name in METHODS:
        yield from methods(value, METHODS[name])


def methods(owner: type, chosen: tuple[str, ...] | None) -> Iterator[str]:
    for name in chosen or vars(owner):
        member = getattr(owner, name)
        is_member = inspect.isroutine(member) or isinstance(member, property)
        if is_member and not name.startswith("_") and member.__doc__:
            yield f"  - `.{name}{signature(member)}`: {markdown(member.__doc__)}"


def options_table() -> Iterator[str]:
    yield "| Option | Flag | Meaning |"
    yield "| --- | --- | --- |"
    for name, option in options_in(TargetOptions).items():
        mark = "" if name in options_in(Options) else " †"
        flag = "" if option.written is None else f"`{flag_of(name)}`"
        yield f"| `{name}`{mark} | {flag} | {option.help} |"


def public(module: ModuleType) -> dict[str, Any]:
    """``check``, the other functions, and then the classes."""
    names = sorted(module.__all__, key=lambda name: (name != "check", name[0].isupper(), name))
    return {name: getattr(module, name) for name in names}


def section(title: str, values: dict[str, Any], brief: bool = False) -> str:
    lines = [line for name, value in values.items() for line in entry(name, value, brief)]
    return "\n".join([f"## {title}", "", *lines])


def page() -> str:
    main = public(import_module("gnncheck"))
    parts, waiting = [INTRODUCTION], dict(main)
    for title, modules in SECTIONS.items():
        names = [name for name, value in waiting.items() if value.__module__.startswith(modules)]
        parts.append(section(title, {name: waiting.pop(name) for name in names}))
        if title == "Checking":
            parts += ["## Options", OPTIONS_INTRODUCTION, "\n".join(options_table())]
    for module in (*SUBMODULES, COMPONENTS):
        values = public(import_module(module))
        own = {name: value for name, value in values.items() if main.get(name) is not value}
        parts.append(section(f"`{module}`", own, brief=module == COMPONENTS))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")

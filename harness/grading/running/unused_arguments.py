"""Finds the arguments that a definition takes, and whose names its code never reads."""

import ast

from gnncheck.grading.running.executor import Subject
from gnncheck.grading.running.own_code import definition_in, own_functions


def unused_arguments(subject: Subject) -> list[str]:
    """The unread parameters of a function, or of a layer's constructor and its ``forward``."""
    definition = subject.definition
    functions = [definition]
    if isinstance(definition, type):
        functions = [getattr(definition, name, None) for name in ("__init__", "forward")]

    unused = []
    for own in own_functions(definition):
        if own.function not in functions:
            continue
        tree = definition_in(ast.parse(own.text), own)
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        used = {name.id for name in names}
        if "locals" not in used:  # With locals(), it may read any of them.
            parameters = [*tree.args.args, *tree.args.kwonlyargs]
            unused += [each.arg for each in parameters if each.arg not in used]
    return unused

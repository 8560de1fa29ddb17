"""Decides whether code that a saved counterexample names may be run without ``--trust``.

Such a file names its model by a target, which is text such as ``net.py:Net(4, 16)``. Loading a
target calls what it names, and the file may come from a stranger's bug report. So it may name a
layer, a value or the user's own code, but not just any function of any library.
"""

import sys
from typing import Any

from gnncheck.installed import INSTALLED
from gnncheck.loading.targets import Target
from gnncheck.reference.errors import InputError
from gnncheck.unimported import BaseTransform
from gnncheck.xyz import is_structure_file

#: The steps that may follow the name, as in Net, Net(4), net.encode and Net(4).encode. A longer
#: chain could reach other objects.
_SHORT_CHAINS: tuple[list[str], ...] = ([], ["call"], ["attribute"], ["call", "attribute"])


def require_harmless(text: str) -> None:
    """Raise InputError unless this target is safe to load."""
    if not _is_harmless(text):
        raise InputError(
            f"the file asks to run {text!r}, which is neither a layer nor defined in your own "
            "files. If you trust it, add --trust"
        )


def _is_harmless(text: str) -> bool:
    import torch

    if is_structure_file(text):  # A file of atoms, such as XYZ, is read and never run.
        return True

    target = Target.parse(text)
    chain = ["attribute" if isinstance(step, str) else "call" for step in target.steps[1:]]
    is_pickle = target.source.lower().endswith(".pt2")
    names_a_dunder = "__" in text.partition("(")[0]
    if is_pickle or names_a_dunder or chain not in _SHORT_CHAINS:
        return False

    definition = target.definition()  # This imports its module, but calls nothing yet.
    if not callable(definition):
        return True
    if isinstance(definition, type) and issubclass(definition, torch.nn.Module | BaseTransform):
        return True
    is_in_a_notebook = target.source.endswith(".ipynb")  # That is always the user's own.
    return is_in_a_notebook or _is_in_the_users_files(definition)


def _is_in_the_users_files(definition: Any) -> bool:
    module = sys.modules.get(getattr(definition, "__module__", ""))
    file = getattr(module, "__file__", None)
    if not file:  # It is built into Python.
        return False
    return not file.startswith(INSTALLED)

"""The file that students start from: each task's wording and signature, and nothing else."""

from collections.abc import Iterable
from textwrap import indent

from gnncheck.grading.assignment.tasks import Task
from gnncheck.grading.key.signature import Signature

_STUB = "raise NotImplementedError"


def starter_cells(title: str, tasks: Iterable[tuple[Task, Signature]]) -> list[str]:
    """The imports, then one piece of code for each task."""
    imports = "import networkx as nx\nimport torch\nfrom torch import nn"
    stubs = [_stub(task, signature) for task, signature in tasks]
    return [f"{_docstring(title)}\n\n{imports}\n", *stubs]


def _stub(task: Task, signature: Signature) -> str:
    docstring = _docstring(f"{task.name}, {task.points:g} points.\n\n{task.description}")
    wording = indent(docstring, "    ")
    if signature.constructor is None:
        return f"def {task.defines}({', '.join(signature.call)}):\n{wording}\n    {_STUB}\n"
    return (
        f"class {task.defines}(nn.Module):\n{wording}\n\n"
        f"    def __init__({', '.join(['self', *signature.constructor])}):\n"
        "        super().__init__()\n\n"
        f"    def forward({', '.join(['self', *signature.call])}):\n"
        f"        {_STUB}\n"
    )


def _docstring(text: str) -> str:
    text = text.strip().replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    if "\n" in text or text.endswith('"'):
        text += "\n"  # The closing quotes get a line of their own.
    return f'"""{text}"""'

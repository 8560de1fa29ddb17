import inspect
import json
import sys

import pytest

from gnncheck.loading.notebooks import code_cells, load_definition
from gnncheck.reference.errors import InputError


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)

    def call(*cells, name="f"):
        stored = [{"cell_type": "code", "source": c.splitlines(keepends=True)} for c in cells]
        path = tmp_path / "work.ipynb"
        path.write_text(json.dumps({"cells": [{"cell_type": "markdown", "source": "f"}, *stored]}))
        return load_definition(path, name)

    return call


NEVER = "open('ran', 'w').close()"


@pytest.mark.parametrize(
    "cells",
    [
        ["!pip install x\nimport math, not_installed", "def f(): return math.isqrt(49)"],
        ["if True:\n    !ls\n    %time x = 1\n    k = 7", "def f(): return k"],
        ["%%time\ndef f(): return 7", "%%bash\nf=3"],
        ["def f(): return 1", "def f(): return 7", "def f(:\n  return 2"],
        ["def f(): return g()", "def g(): return 7", f"data = {NEVER}\nf = f(data)"],
        ["k = 7\ndef f(): return k", f"for k in range(3):\n    k = {NEVER}"],
        ["k = 3\nk += 4\ndef f(x=k): return x", f"k = {NEVER}"],
        ["try:\n    from nowhere import k\nexcept ImportError:\n    k = lambda: 7", "f = k"],
        ["T = {}\nT['a'] = 3\nT.update(b=4)", "def f(): return sum(T.values())"],
        ["T = []\nfor i in (3, 4):\n    T.append(i)", "def f(): return sum(T)"],
        ["T = []\ndef add(g): T.append(g)", "@add\ndef g(): return 7", "def f(): return T[0]()"],
        ["class A: pass\nA.k = 7", "def f(): return A.k"],
        ["from math import *", "def f(): return isqrt(49)"],
        ["def f(x=7): return x", f"x = {NEVER}\nif __name__ == '__main__':\n    f = None"],
        ["from __future__ import annotations", "def f() -> Unknown: return 7"],
        ["def f(): return k", f"if __name__ == '__main__':\n    k = 7\n    {NEVER}"],
        ["%%writefile tools.py\ndef g(): return 7", "from tools import g\ndef f(): return g()"],
        ["class f(Base): pass", "class Base:\n    def __new__(cls): return 7"],
        ["def f(): return sum([3, 4])", f"sum = 0\nsum += {NEVER}"],
        ["import math as m", "def f(): return m.isqrt(49)", "m = print.__name__"],
        ["import math\npip install math", "def f(): return math.isqrt(49)"],
        ["def f(): return 7", "def f(): return 1\nThe answer is one."],
        ["%time k = 7", "def f(): return k"],
        ["if True:\n    a = %time 1 + 2\n    %time b = 4\n%timeit b = 5", "f = lambda: a + b"],
        ["def f(): return 6", "g = f\ndef f(): return g() + 1"],
    ],
)
@pytest.mark.filterwarnings("ignore:.*No module named 'tools'")
def test_only_what_the_name_needs_is_run(load, tmp_path, cells):
    assert load(NEVER, *cells, NEVER)() == 7
    assert not (tmp_path / "ran").exists()


def test_inspect_finds_the_class_that_was_loaded(load):
    found = load("class A:\n    k = 1", "!ls", "class A:\n    k = 2", name="A")
    assert inspect.getsource(found) == "class A:\n    k = 2\n"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["g = 1"], "does not define f"),
        (["x = 1", "\n\ndef f(:\n  pass"], r"SyntaxError.*code cell 2, line 3"),
        (["from nowhere import A", "class f(A): pass"], "No module named 'nowhere'"),
    ],
)
def test_a_missing_name_is_explained(load, cells, message):
    with pytest.raises(InputError, match=message):
        load(*cells)


def test_a_needed_statement_that_fails_warns(load):
    with pytest.warns(UserWarning, match="nowhere"):
        load("import nowhere", "def f(): return nowhere.k")


def test_a_default_or_annotation_may_name_what_is_missing(load):
    cells = (
        "import spektral\ndata = spektral.load()",
        "def f(g: spektral.Graph, n=data.size, k=7): return g, k",
    )
    with pytest.warns(UserWarning, match="spektral"):
        assert load(*cells)(1) == (1, 7)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_a_script_loses_only_its_broken_block(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(sys, "path", list(sys.path))
    script = "# é\r\n!pip install x\r\ndef g(:\r\n    pass\r\ndef f():\r\n    return 7\r\n"
    (path := tmp_path / "work.py").write_bytes(script.encode(encoding))
    assert load_definition(path, "f")() == 7
    with pytest.raises(InputError, match="line 3"):
        load_definition(path, "g")


@pytest.mark.parametrize("content", [b"", b"[]", b'{"cells": [3]}', b"\xff\x00", b"[" * 10**5])
def test_a_file_that_is_no_notebook_is_refused(tmp_path, content):
    (path := tmp_path / "work.ipynb").write_bytes(content)
    with pytest.raises(InputError, match="no notebook"):
        load_definition(path, "f")


@pytest.mark.parametrize(("encoding", "word"), [("latin-1", "größe"), ("gbk", "图表")])
def test_a_script_is_read_in_the_encoding_that_it_declares(encoding, word):
    script = f"# {word}\n# -*- coding: {encoding} -*-\n{word} = '{word}'\n"
    assert code_cells("work.py", script.encode(encoding)) == (script,)


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_encoding_that_is_none_is_refused(encoding):
    with pytest.raises(InputError, match="declares an encoding"):
        code_cells("work.py", f"# coding: {encoding}\nk = 1".encode())

"""Turns ``torch.compile`` off and on, in whichever way this version of torch has."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def compiling(allowed: bool) -> Iterator[None]:
    """Let compiled functions run their compiled code, or make them run as written."""
    frames: Any = sys.modules.get("torch._dynamo.eval_frame")
    if frames is None:  # Then nothing is compiled, and it is slow to import.
        yield
    elif hasattr(torch.compiler, "set_stance"):
        with torch.compiler.set_stance("default" if allowed else "force_eager"):
            yield
    else:
        # Before torch 2.6, a compiled function hands its frames to the compiler through this.
        name = "_maybe_set_eval_frame"
        if not hasattr(frames, name):
            name = "set_eval_frame"
        before = getattr(frames, name)
        hand_over = torch._C._dynamo.eval_frame.set_eval_frame
        setattr(frames, name, hand_over if allowed else lambda callback: None)
        try:
            yield
        finally:
            setattr(frames, name, before)

"""Switches dropout off, for checks, reproductions and grading alike."""

from typing import Any

from torch.overrides import TorchFunctionMode

# Operations are known by name, since torch has each under several objects: in `functional`, in
# `torch`, and in `torch.ops.aten`, which an exported program calls. Modules call one of those.
DROPOUTS = {
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "alpha_dropout",
    "feature_dropout",
    "feature_alpha_dropout",
}
#: These drop attention weights. The number is the position of their argument `dropout_p`.
_ATTENTIONS = {"scaled_dot_product_attention": 4, "multi_head_attention_forward": 10}
#: These drop between their layers.
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


class WithoutDropout(TorchFunctionMode):
    """Inside ``with WithoutDropout():`` torch drops nothing, whatever rate and mode it is told.

    A mask that the model draws itself stays random, and so does code compiled by TorchScript.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = operation_name(func)

        if name in DROPOUTS:
            values = args[0] if args else kwargs["input"]
            # Dropout gives a new tensor, which the model may go on to write into.
            return values.clone()

        if name == "native_dropout":
            values = args[0] if args else kwargs["input"]
            return func(values, 0.0, False)  # It gives its mask too.

        if name in _ATTENTIONS:
            position = _ATTENTIONS[name]
            if position < len(args):
                args = (*args[:position], 0.0, *args[position + 1 :])
            else:
                kwargs = {**kwargs, "dropout_p": 0.0}

        if name in _RECURRENT:
            # Packed sequences shift the rate's position, but it is the only float.
            args = [0.0 if isinstance(value, float) else value for value in args]

        return func(*args, **kwargs)


def operation_name(func: Any) -> str:
    """``dropout`` for each of ``F.dropout``, ``torch.dropout_`` and ``aten.dropout.default``."""
    name: str = getattr(func, "__name__", "")
    without_overload = name.partition(".")[0]
    return without_overload.removesuffix("_")


class DropoutRates(WithoutDropout):
    """Drops nothing either, and notes in ``rates`` each rate at which torch was asked to."""

    def __init__(self) -> None:
        super().__init__()
        self.rates: set[float] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, keywords = operation_name(func), kwargs or {}
        rate, is_on = 0.0, True
        if name in DROPOUTS:
            rate = args[1] if len(args) > 1 else keywords["p"]
            is_on = args[2] if len(args) > 2 else keywords.get("training", True)
        elif name in _ATTENTIONS:
            position = _ATTENTIONS[name]
            rate = args[position] if position < len(args) else keywords.get("dropout_p", 0.0)
            is_on = keywords.get("training", True)
        if rate and is_on:
            self.rates.add(round(float(rate), 6))
        return super().__torch_function__(func, types, args, kwargs)

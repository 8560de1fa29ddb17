"""A pretend GPU, which shows where tensors are placed and says nothing about real kernels.

Numbers are computed on the CPU, and storages are tagged as on CUDA. The rules of a device hold: no
mixing, no `.numpy()` and no CPU generator. Scattered sums run in another order each time, as
atomics do, and matrix products round to TF32 when torch's setting allows it.
"""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA, CPU, aten = torch.device("cuda", 0), torch.device("cpu"), torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.mv, aten.addmv, aten.dot}
MAY_MIX = {"copy_", "__set__", "expand_as", "view_as", "reshape_as", "index_put", "index_put_"}
MAY_MIX |= {"_has_compatible_shallow_copy_type", "grad", "backward"}

# `moving`: a copy between devices. `composite`: a function of tensors on the GPU, which makes its
# helpers there too. `indexing`: square brackets, which take indices from anywhere.
now = SimpleNamespace(moving=False, composite=False, indexing=False)


@contextmanager
def while_(name):
    before = getattr(now, name)
    setattr(now, name, True)
    try:
        yield
    finally:
        setattr(now, name, before)


def storages(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        parts = [tensor]
        if tensor.layout == torch.sparse_coo:
            parts = [tensor._values(), tensor._indices()]
        elif tensor.layout == torch.sparse_csr:
            parts = [tensor.values(), tensor.crow_indices(), tensor.col_indices()]
        elif tensor.layout == torch.sparse_csc:
            parts = [tensor.values(), tensor.ccol_indices(), tensor.row_indices()]
        return [part.untyped_storage() for part in parts]


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def on_gpu(tensor):
    return getattr(storages(tensor)[0], "on_gpu", False)


def tag(value, gpu=True):
    for tensor in tensors_in(value):
        for storage in storages(tensor):
            storage.on_gpu = gpu
    return value


def move(tensor, gpu, dtype=None, copy=False):
    with while_("moving"):
        moved = tensor.to(dtype or tensor.dtype, copy=copy or on_gpu(tensor) != gpu)
    return moved if moved is tensor else tag(moved, gpu)


def refuse_mixing(tensors, name):
    if any(not on_gpu(each) and each.dim() and each.numel() for each in tensors):
        raise RuntimeError(
            f"Expected all tensors on the same device, found cuda:0 and cpu ({name})"
        )


def as_tf32(tensor):
    return ((tensor.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.order = np.random.default_rng(0)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, op = kwargs or {}, func.overloadpacket
        given = tensors_in((args, kwargs))
        if now.moving or op in (aten.copy_, aten.set_):
            return func(*args, **kwargs)
        if not (now.composite or any(map(on_gpu, given))):
            return func(*args, **kwargs)
        is_backward = torch._C._current_graph_task_id() != -1
        if not (is_backward or now.composite or now.indexing or op in INDEXING):
            refuse_mixing(given, func)
        result = func(*self.as_on_gpu(op, args), **kwargs)
        old = {id(storages(each)[0]) for each in given}
        tag([each for each in tensors_in(result) if id(storages(each)[0]) not in old])
        return result

    def as_on_gpu(self, op, args):
        if op in (aten.index_add, aten.index_add_) and args[2].dim():
            target, axis, index, source = args
            order = torch.from_numpy(self.order.permutation(len(index)))
            return target, axis, index[order], source.index_select(axis, order)
        if op in (aten.scatter_add, aten.scatter_add_) and args[2].shape == args[3].shape != ():
            target, axis, index, source = args
            order = torch.from_numpy(self.order.permutation(index.shape[axis]))
            return target, axis, index.index_select(axis, order), source.index_select(axis, order)
        if op in PRODUCTS and uses_tf32():
            left, right = args[-2:]
            if left.dtype == torch.float32 and left.layout == right.layout == torch.strided:
                return *args[:-2], as_tf32(left), as_tf32(right)
        return args


def uses_tf32():
    if hasattr(torch.backends, "fp32_precision"):
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return torch.backends.cuda.matmul.allow_tf32


class Placement(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return self.attribute(func, args[0])
        if func is Tensor.to:
            return self.to(*args, **kwargs)
        if func is Tensor.type_as:
            return self.to(*args)
        if func in (Tensor.cuda, Tensor.cpu):
            return move(args[0], func is Tensor.cuda)
        if func in (Tensor.numpy, Tensor.__array__) and on_gpu(args[0]) and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if func is Tensor.__deepcopy__:
            with while_("moving"):
                return tag(func(*args, **kwargs), on_gpu(args[0]))
        if kwargs.get("device") is None and func in _device_constructors():
            defaults = [m for m in _get_current_function_mode_stack() if type(m) is DeviceContext]
            if defaults:
                kwargs["device"] = defaults[-1].device
        if kwargs.get("device") is not None:
            return self.construct(func, args, kwargs)
        given = tensors_in((args, kwargs))
        if not any(map(on_gpu, given)):
            return func(*args, **kwargs)
        if func in (Tensor.new_tensor, Tensor.new):
            return tag(func(*args, **kwargs))
        if func in (Tensor.__getitem__, Tensor.__setitem__) and on_gpu(args[0]):
            with while_("indexing"):
                return func(*args, **kwargs)
        if name not in MAY_MIX:
            refuse_mixing(given, name)
        with while_("composite"):
            return func(*args, **kwargs)

    def attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name == "device":
            return CUDA if on_gpu(tensor) else CPU
        if name in ("is_cuda", "is_cpu"):
            return on_gpu(tensor) == (name == "is_cuda")
        return getter(tensor)

    def to(self, tensor, *args, copy=False, **kwargs):
        gpu, dtype = on_gpu(tensor), None
        for target in (*args, *kwargs.values()):
            if isinstance(target, Tensor):
                gpu, dtype = on_gpu(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                gpu = torch.device(target).type == "cuda"
        return move(tensor, gpu, dtype, copy)

    def construct(self, func, args, kwargs):
        gpu = torch.device(kwargs["device"]).type == "cuda"
        if gpu and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        may_share = func in (torch.as_tensor, torch.asarray)
        if may_share and isinstance(args[0], Tensor):
            return move(args[0], gpu, kwargs.get("dtype"))
        with while_("moving"):
            made = func(*args, **{**kwargs, "device": CPU})
            return tag(made.clone() if may_share else made, gpu)


@contextmanager
def pretend_cuda():
    def nothing(*arguments):
        pass

    generator = dict.fromkeys(["get_rng_state", "set_rng_state", "manual_seed_all"], nothing)
    with patch.multiple(torch.cuda, device_count=lambda: 1, **generator), Placement(), Kernels():
        yield

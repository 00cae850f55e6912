"""A stand-in for a GPU, so that the CUDA path runs, with real values, on a machine that has none.

Tensors "on" it are in the CPU's memory, and say that they are on `cuda:0`. It refuses what CUDA would refuse, and
counts the waits that it would cause. It compiles no graph, and says nothing of kernels, of bfloat16 or of speed.
"""

from unittest.mock import Mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA = torch.device("cuda", 0)
ANSWERS = {Tensor.device: CUDA, Tensor.is_cuda: True, Tensor.is_cpu: False}
WAITING = {"item", "tolist", "numpy", "nonzero", "unique", "equal", "allclose", "bincount", "masked_select"}
WAITING |= {"__bool__", "__int__", "__float__", "__index__", "__format__"}
ACROSS_DEVICES = {"copy_", "to", "new_tensor", "__set__", "_has_compatible_shallow_copy_type"}


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def on_device(tensor):
    return hasattr(tensor.untyped_storage(), "simulated")


def placed(tensor, there=True):
    if there:
        tensor.untyped_storage().simulated = True
    return tensor


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.simulated = torch.device(device).type == "cuda"
        return generator

    def __init__(self, device="cpu"):
        pass


class SimulatedCuda(TorchFunctionMode):
    def __init__(self, monkeypatch):
        super().__init__()
        self.waits = 0
        answers = {"is_available": True, "is_bf16_supported": False, "is_current_stream_capturing": False}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        monkeypatch.setattr("textenv.backend.graphs._compiled", lambda function: function)
        # A CUDA build of PyTorch would ask the driver, at each optimizer step, whether a graph is being recorded.
        stream = Mock(is_capturing=lambda: False)
        monkeypatch.setattr(torch.accelerator, "current_stream", lambda *_: stream)
        monkeypatch.setattr(torch, "Generator", Generator)
        monkeypatch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            if function.__self__ in ANSWERS and on_device(args[0]):
                return ANSWERS[function.__self__]
            return tree_map_only(Tensor, lambda tensor: placed(tensor, on_device(args[0])), function(*args))
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("to", "cuda", "cpu") and (moved := self._moved(name, args, kwargs)) is not None:
            return moved
        given = tensors_in(args, kwargs)
        there = self._checked(name, args, kwargs, given)
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if there else kwargs["device"]
        if generator := kwargs.get("generator"):
            assert getattr(generator, "simulated", False) == there, f"{name} has a generator of another device."
        result = function(*args, **kwargs)
        if name in ("tensor", "as_tensor", "new_tensor") and there != any(map(on_device, tensors_in(args[-1]))):
            result = result.clone()
            if result.numel():
                self.waits += 1
        if name == "numpy" and there:
            return result.copy()
        for tensor in tensors_in(result):
            placed(tensor, there)
        return result

    def _moved(self, name, args, kwargs):
        """None if the tensor is on the CPU and stays there, or is given no device."""
        tensor, copy, like = args[0], kwargs.get("copy", False), tensors_in(args[1:])
        where = {key: value for key, value in kwargs.items() if key != "copy"}
        device, dtype, *_ = torch._C._nn._parse_to(*args[1:] if name == "to" else [name], **where)
        if device is None or not (
            (there := on_device(like[0]) if like else device.type == "cuda") or on_device(tensor)
        ):
            return None
        if there == on_device(tensor):
            with self:
                return tensor.to(dtype=dtype, copy=copy)
        self.waits += 1
        return placed(tensor.to(dtype=dtype, copy=True), there)

    def _checked(self, name, args, kwargs, given):
        """Whether the result is on the device."""
        if name == "copy_" and on_device(given[0]) != on_device(given[1]):
            self.waits += 1
        if name in ACROSS_DEVICES or not any(map(on_device, given)):
            return bool(given) and on_device(given[0])
        indices = tensors_in(args[1]) if name in ("__getitem__", "__setitem__") else []
        strays = [t for t in given if t.ndim and not on_device(t) and not any(t is index for index in indices)]
        assert not strays, f"{name} was given tensors on two devices."
        assert name not in ("__array__", "numpy") or kwargs.get("force"), "NumPy cannot read a GPU's memory."
        asks = any(index.dtype == torch.bool or not index.ndim or not on_device(index) for index in indices)
        sizes = name == "repeat_interleave" and len(given) > 1
        sends = name == "__setitem__" and indices and not isinstance(args[2], Tensor)
        if name in WAITING or asks or sizes or sends or (name == "where" and len(args) == 1):
            self.waits += 1
        return True

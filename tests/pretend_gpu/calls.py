"""The pretence as Python sees it: ``tensor.device``, ``tensor.to(...)`` and ``device=``."""

import torch
from torch.overrides import TorchFunctionMode

from pretend_gpu.memory import GPU, host_waits, is_on_gpu, placed, tensors_in, thread

_ATTRIBUTES = {"device": GPU, "is_cuda": True, "is_cpu": False}


class Calls(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        options.pop("pin_memory", None)
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            return (
                _ATTRIBUTES[attribute] if attribute in _ATTRIBUTES and is_on_gpu(*arguments) else function(*arguments)
            )
        if name == "_parse_to":
            return function(*arguments, **options)
        if name == "__deepcopy__":
            return placed(function(*arguments), on_gpu=is_on_gpu(arguments[0]))
        if name == "pin_memory":
            return arguments[0].clone()
        if name in ("to", "cpu", "cuda"):
            return _moved(arguments[0], arguments[1:] if name == "to" else [name], options)
        if name in ("numpy", "__array__") and is_on_gpu(arguments[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "tolist" and is_on_gpu(arguments[0]):
            host_waits("tolist")
        if options.get("device") is not None:
            return _created(function, arguments, options)
        with thread.allocating(on_gpu=any(map(is_on_gpu, tensors_in([arguments, options])))):
            return function(*arguments, **options)


def _moved(tensor, arguments, options):
    copy = options.pop("copy", False)
    device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
    on_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
    crosses = on_gpu != is_on_gpu(tensor)
    if crosses:
        host_waits("a copy between host and device")
    return placed(tensor.to(dtype or tensor.dtype, copy=copy or crosses), on_gpu=on_gpu)


def _created(function, arguments, options):
    on_gpu = torch.device(options["device"]).type == "cuda"
    if on_gpu and function.__name__ in ("tensor", "as_tensor"):
        host_waits("a copy from the host")
    with thread.allocating(on_gpu=on_gpu):
        result = function(*arguments, **options | ({"device": "cpu"} if on_gpu else {}))
    return placed(result, on_gpu=on_gpu) if isinstance(result, torch.Tensor) else result

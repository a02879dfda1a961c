"""The pretence as kernels see it: each runs on one side, and on the GPU's side may be recorded."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pretend_gpu.memory import host_waits, is_on_gpu, placed, tensors_in, thread

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_PRODUCTS = (aten.convolution, aten.mm, aten.addmm, aten.bmm, aten._scaled_dot_product_flash_attention_for_cpu)
_NEEDING_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class Kernels(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
        with torch._C.DisableTorchFunction():
            return _launch(kernel, arguments, options or {})


def _launch(kernel, arguments, options):
    inputs = list(tensors_in([arguments, options]))
    if kernel.namespace != "aten" or not (any(map(is_on_gpu, inputs)) if inputs else thread.allocates_on_gpu):
        return kernel(*arguments, **options)
    _check_sides(kernel, arguments, inputs)
    if thread.graph is not None:
        thread.graph.save_what_is_written(kernel, arguments, options)
    result = _compute(kernel, arguments, options)
    known = {id(tensor.untyped_storage()) for tensor in inputs}
    made = {
        position: placed(tensor, on_gpu=True)
        for position, tensor in enumerate(tensors_in(result))
        if id(tensor.untyped_storage()) not in known
    }
    if thread.graph is not None:
        thread.graph.record(kernel, arguments, options, made)
    return result


def _check_sides(kernel, arguments, inputs):
    family = kernel.overloadpacket
    from_host = any(not is_on_gpu(tensor) and tensor.dim() and tensor.numel() for tensor in inputs)
    if family is aten.copy_:
        if is_on_gpu(arguments[0]) != is_on_gpu(arguments[1]):
            host_waits("a copy between host and device")
    elif from_host and family in _INDEXING and is_on_gpu(arguments[0]):
        host_waits("an index from the host")
    elif from_host:
        raise RuntimeError(f"Expected all tensors to be on the same device in {kernel}")
    if family in _INDEXING:
        if any(index is not None and index.dtype == torch.bool for index in arguments[1]):
            host_waits("a boolean index")
    elif _NEEDING_VALUES & set(kernel.tags):
        host_waits(str(kernel))


def _widened(value):
    return value.float() if isinstance(value, torch.Tensor) else value


def _compute(kernel, arguments, options):
    if kernel.overloadpacket not in _PRODUCTS or arguments[0].dtype != torch.half:
        return kernel(*arguments, **options)
    # Tensor cores sum in float32 too, and most processors are very slow in float16.
    if any(tensor.dtype == torch.float for tensor in tensors_in(arguments)):
        raise RuntimeError(f"Expected all tensors to be float16 in {kernel}")
    result = kernel(*map(_widened, arguments), **{name: _widened(option) for name, option in options.items()})
    return result.half() if isinstance(result, torch.Tensor) else (result[0].half(), *result[1:])

"""Hands a network's linear layers to oneDNN on processors where torch's usual library, MKL, runs at half speed."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def mkl_is_slow() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, which alone have SSE4a. An older torch cannot tell."""
    abilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(abilities.get("sse4a") and abilities.get("avx512_f")) and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def use_onednn(network: nn.Module) -> None:
    """The layers keep their weights, and still multiply in float32."""
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = _Linear


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        usual = input.is_cpu and input.dtype == self.weight.dtype == torch.float32 and not input.is_nested
        if not usual or input.dim() < 2 or 0 in input.shape or torch.is_grad_enabled():
            return super().forward(input)
        if torch.jit.is_tracing():  # A trace cannot hold the operator below, but converts the weights only once.
            return functional.linear(input.to_mkldnn(), self.weight.to_mkldnn(), self.bias).to_dense()
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")

"""Each kind of device has one way to build a faster form of a network, which it keeps in a folder and loads again."""

import contextlib
import functools
import io
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from reelcache.extract.backends.forms import Form
from reelcache.extract.backends.rows import each, parts_of


class Builder(Protocol):
    """Building or loading may fail in any way, which costs only speed."""

    build_seconds: float  # Roughly what building takes.
    load_seconds: float  # Roughly what loading and checking a kept form takes.
    any_batch_size: bool  # Otherwise a form serves only batches of the size that it was built for.

    def build(self, eager: Form, batch: Any, folder: Path) -> None: ...

    def load(self, eager: Form, batch: Any, folder: Path) -> Form: ...


def builder_for(network: nn.Module, device: torch.device, *, lanes: int) -> Builder:
    return InductorBuilder() if device.type == "cuda" else OpenVinoBuilder(network, lanes)


class OpenVinoBuilder:
    """For a CPU: ``torch.export`` captures the network, and OpenVINO runs it with a stream for each of ``lanes``."""

    build_seconds, load_seconds, any_batch_size = 5.0, 1.0, True

    def __init__(self, network: nn.Module, lanes: int) -> None:
        self._network, self._lanes = network, lanes

    def build(self, eager: Form, batch: Any, folder: Path) -> None:
        openvino, inputs = _import_openvino(), _as_stored(batch)
        free_rows = [{0: torch.export.Dim.DYNAMIC}] * len(inputs)
        with _silenced():
            program = torch.export.export(_Flat(self._network, batch), (inputs,), dynamic_shapes=(free_rows,))
            _spell_out_sizes(program.graph)
            model = openvino.convert_model(program)
        model.reshape({at: [-1, *part.shape[1:]] for at, part in enumerate(inputs)})
        model.set_rt_info("\n".join(program.call_spec.out_spec.context), "fields")
        openvino.save_model(model, folder / "network.xml", compress_to_fp16=False)

    def load(self, eager: Form, batch: Any, folder: Path) -> Form:
        core = _import_openvino().Core()
        model = core.read_model(folder / "network.xml")
        fields = model.get_rt_info("fields").astype(str).split("\n")
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if eager.precision == "bfloat16" else "f32",
            "NUM_STREAMS": self._lanes,
            "INFERENCE_NUM_THREADS": self._lanes * torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # The readers and other jobs share the cores.
            "ENABLE_HYPER_THREADING": True,  # The count of threads says how many to use.
        }
        compiled, lane = core.compile_model(model, "CPU", settings), threading.local()

        def run(batch: Any) -> dict[str, Tensor]:
            if not hasattr(lane, "request"):
                lane.request = compiled.create_infer_request()
            outputs = lane.request.infer([part.numpy() for part in _as_stored(batch)], share_inputs=True)
            return dict(zip(fields, map(torch.from_numpy, outputs.to_tuple()), strict=True))

        return Form("OpenVINO", eager.precision, run)


class InductorBuilder:
    """For a GPU: ``torch.compile``, with its kernels kept. It needs a C compiler."""

    build_seconds, load_seconds, any_batch_size = 90.0, 15.0, False

    def build(self, eager: Form, batch: Any, folder: Path) -> None:
        self._compiled(eager, batch)
        kernels = torch.compiler.save_cache_artifacts()
        (folder / "kernels").write_bytes(kernels[0] if kernels else b"")

    def load(self, eager: Form, batch: Any, folder: Path) -> Form:
        if kernels := (folder / "kernels").read_bytes():
            torch.compiler.load_cache_artifacts(kernels)
        return self._compiled(eager, batch)

    def _compiled(self, eager: Form, batch: Any) -> Form:
        with _silenced():
            form = Form("compiled", eager.precision, torch.compile(eager.run, dynamic=False))
            form(batch)
        return form


class _Flat(nn.Module):
    """The network behind a list of inputs, as ``_as_stored`` gives them for batches like this one."""

    def __init__(self, network: nn.Module, batch: Any) -> None:
        super().__init__()
        self.network = network
        self.names = list(batch) if isinstance(batch, dict) else None

    def forward(self, inputs: list[Tensor]) -> dict[str, Tensor]:
        batch = dict(zip(self.names, inputs, strict=True)) if self.names else inputs[0]
        return self.network(each(batch, lambda part: part.movedim(-1, 1) if part.dim() > 2 else part))


def _spell_out_sizes(graph: torch.fx.Graph) -> None:
    """Replace each reshape's -1 with its size. OpenVINO infers a wrong one for as many tokens as a head is wide."""
    for node in graph.nodes:
        if node.target in (torch.ops.aten.reshape.default, torch.ops.aten.view.default):
            pairs = zip(node.args[1], node.meta["val"].shape, strict=True)
            node.update_arg(1, [size if asked == -1 and isinstance(size, int) else asked for asked, size in pairs])


def _as_stored(batch: Any) -> list[Tensor]:
    """Each input with its second axis last. That is how pixels lie in memory, so they need no copy."""
    return [(part.movedim(1, -1) if part.dim() > 2 else part).contiguous() for part in parts_of(batch)]


@functools.cache
def _import_openvino() -> Any:
    """OpenVINO reports its use to Intel through the package ``openvino_telemetry``, unless that fails to import."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """torch prints whole graphs and advice that users cannot act on. The check against the plain form finds faults."""
    its_logger = logging.getLogger("torch")
    with contextlib.ExitStack() as restore:
        restore.enter_context(warnings.catch_warnings(action="ignore"))
        restore.enter_context(contextlib.redirect_stderr(io.StringIO()))
        restore.callback(its_logger.setLevel, its_logger.level)
        its_logger.setLevel(logging.CRITICAL)
        yield

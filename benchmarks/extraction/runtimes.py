"""Extraction after its start, beside the bare network in OpenVINO, ONNX Runtime and torch.compile, on a CPU.

pip install onnxruntime onnxscript
python -m benchmarks.extraction.runtimes CLIPS resnet50 [--bfloat16]
python -m benchmarks.extraction.runtimes CLIPS hf:google/siglip2-base-patch16-224,pool=joint --items 40 [--bfloat16]

Each runtime gets batches of 8 frames that are in memory already. The extraction also decodes and writes.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import reelcache
from benchmarks.measure import machine, median_seconds
from reelcache.devices import cpu_has_bfloat16, usable_cores
from reelcache.extract.binding import bind_features
from reelcache.extract.planning.sources import find_items
from reelcache.extract.registry import Spec
from reelcache.extract.trials import texture

BATCH_ROWS = 8
# Neither runtime may report its use.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None


def runtimes(network: torch.nn.Module, frames: torch.Tensor, folder: Path, bfloat16: bool) -> dict[str, Callable]:
    import onnxruntime
    import openvino

    torch.onnx.export(network, (frames,), path := folder / "network.onnx", verbose=False)
    settings = {"INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32", "INFERENCE_NUM_THREADS": usable_cores()}
    in_openvino = openvino.Core().compile_model(path, "CPU", settings)
    compiled = torch.compile(network, dynamic=False, options={"freezing": True})

    def in_torch(module: Callable) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            module(frames)

    found = {
        "eager torch": lambda: in_torch(network),
        "torch.compile": lambda: in_torch(compiled),
        "OpenVINO": lambda: in_openvino(frames.numpy()),
    }
    if not bfloat16:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        found["ONNX Runtime"] = lambda: session.run(None, {session.get_inputs()[0].name: frames.numpy()})
    return found


def extraction_rate(clips: list[str], spec: str, store: Path, bfloat16: bool) -> float:
    """Frames a second from the item at 35% to that at 95%, by when a long job has its fast form."""
    times: list[float] = []
    reelcache.extract_features(
        clips, store, spec, device="cpu", bfloat16=bfloat16, progress=lambda *_: times.append(time.perf_counter())
    )
    first, last = int(0.35 * len(times)), int(0.95 * len(times))
    return BATCH_ROWS / np.polyfit(np.arange(first, last), times[first:last], 1)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips")
    parser.add_argument("kind")
    parser.add_argument("--items", type=int, default=120)
    parser.add_argument("--bfloat16", action="store_true")
    options = parser.parse_args()
    if options.bfloat16 and not cpu_has_bfloat16():
        sys.exit("This processor has no bfloat16 instructions.")
    print(machine(torch.device("cpu")))
    spec = f"look={options.kind},frames={BATCH_ROWS}"
    clips = [item.clip.path for item in find_items([options.clips])[: options.items]]
    (feature,) = bind_features([Spec.parse(spec)], reader="pyav", stored={})
    frames = torch.from_numpy(np.stack([texture(224, 224, seed) for seed in range(BATCH_ROWS)])).movedim(-1, 1)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        ours = extraction_rate(clips, spec, Path(folder, "store"), options.bfloat16)
        network, rates = feature.extractor.network().eval(), {}
        for name, run in runtimes(network, frames, Path(folder), options.bfloat16).items():
            run()
            rates[name] = BATCH_ROWS / median_seconds(run)
    print(", ".join(f"{name} {rate:.1f}" for name, rate in rates.items()), "frames/s")
    print(f"reelcache {ours:.1f} frames/s, or {ours / max(rates.values()):.0%} of the fastest")


if __name__ == "__main__":
    main()

"""``run_demo``: the whole main job on synthetic clips, with a pretrained network."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from reelcache.cache_schema.store import open_store
from reelcache.cache_schema.text.annotate import annotate
from reelcache.errors import ReelcacheError
from reelcache.extract.run import extract_features
from reelcache.progress import Progress, silent
from reelcache.train.captioner import train_captioner
from reelcache.train.evaluate import Evaluation, evaluate_run
from reelcache.report.page import write_report
from reelcache.workflows.shapes import render_clips

logger = logging.getLogger(__name__)

FEATURE = "r18=timm:resnet18.a1_in1k,frames=2,fit=whole"
_CLIPS = 300


@dataclass(frozen=True)
class Demo:
    evaluation: Evaluation
    references: dict[str, tuple[str, ...]]
    report: Path


def run_demo(out: str | os.PathLike[str] = "reelcache-demo", *, device: str = "auto", progress: Progress = silent) -> Demo:
    """Render clips of moving shapes into the folder ``out``, then extract, train, evaluate and report there."""
    folder = Path(out)
    if folder.exists() and any(folder.iterdir()) and not (folder / "truth").is_dir():
        raise ReelcacheError(f"{folder} holds other files than the demo's. Choose another folder with --out.")
    videos, store, run = folder / "videos", folder / "store", folder / "run"
    if not (folder / "captions.csv").exists():
        logger.info("Rendering %d synthetic clips of moving shapes into %s", _CLIPS, videos)
        render_clips(folder, _CLIPS)
    extraction = extract_features(videos, store, FEATURE, device=device, progress=progress)
    if extraction.failures:
        raise ReelcacheError(f"Some of the demo's clips cannot be read. Delete {folder} and run it again.")
    annotate(store, [folder / "captions.csv"])
    settings = {"hidden": 256, "dropout": 0.2, "learning_rate": 3e-3, "batch_videos": 10, "epochs": 15, "schedule": "cosine"}
    train_captioner(store, run, features=["r18"], settings=settings, device=device, progress=progress)
    evaluation = evaluate_run(run, meteor=False, device=device)
    annotations = open_store(store).annotations()
    report = write_report([store, run], folder / "report.html", videos=[videos])
    return Demo(evaluation, {item_id: annotations[item_id].captions for item_id in evaluation.captions}, report)

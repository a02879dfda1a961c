"""``run_demo``: all of CMG on synthetic clips, with a pretrained network."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reelcache.atomic import replace_file
from reelcache.cache_schema.annotate import annotate
from reelcache.cache_schema.store import open_store
from reelcache.errors import ReelcacheError
from reelcache.extract.exchange.graph_import import import_scene_graphs
from reelcache.extract.extraction import extract_features
from reelcache.outputs import checked_path, claim_folder
from reelcache.progress import Progress, silent
from reelcache.report.page import write_report
from reelcache.train.concepts.stages import train_concepts
from reelcache.train.evaluate import Evaluation, evaluate_run
from reelcache.workflows.shapes import SHAPES, render_clips, write_true_graphs
from reelcache.workflows.training import train_captioner

logger = logging.getLogger(__name__)

MAPS = "r18=timm:resnet18.a1_in1k,keyframes=2,output=maps,fit=whole"
_CLIPS = 200
# Small networks and high rates, to suit a vocabulary of twenty words and two cores.
_CONCEPT_SETTINGS = {"localizer_width": 64, "localizer_rate": 3e-3, "localizer_epochs": 12}
_CMG_SETTINGS = {"hidden": 128, "dropout": 0.2, "learning_rate": 5e-3, "batch_videos": 10, "epochs": 15}


@dataclass(frozen=True)
class Demo:
    evaluation: Evaluation
    references: dict[str, tuple[str, ...]]
    report: Path


def run_demo(
    out: str | os.PathLike[str] = "reelcache-demo", *, device: str = "auto", progress: Progress = silent
) -> Demo:
    """Render clips of moving shapes into the folder ``out``, then extract, train CMG, evaluate and report there."""
    folder = checked_path(out)
    claim_folder(folder, "demo", ["*"])
    videos, store, concepts, run = (folder / name for name in ("videos", "store", "concepts", "run"))
    common: dict[str, Any] = {"device": device, "progress": progress}
    if not (folder / "captions.csv").exists():
        logger.info("Rendering %d synthetic clips of moving shapes into %s", _CLIPS, videos)
        render_clips(folder, _CLIPS)
    if extract_features(videos, store, MAPS, **common).failures:
        raise ReelcacheError(f"Some of the demo's clips cannot be read. Delete {folder} and run it again.")
    annotate(store, [folder / "captions.csv"])

    maps = open_store(store)["r18"]
    times = {item_id: item["times"].tolist() for item_id, item in maps.read_many(maps.ids, ["times"])}
    import_scene_graphs(store, write_true_graphs(folder, times), feature="graphs")
    if not (folder / "classes.txt").exists():  # A list of our own needs no spaCy.
        replace_file(folder / "classes.txt", ("\n".join(SHAPES) + "\n").encode())
    train_concepts(store, concepts, classes=folder / "classes.txt", settings=_CONCEPT_SETTINGS, **common)
    extract_features([], store, "concepts", weights={"concepts": concepts}, **common)

    train_captioner(store, run, model="cmg", settings=_CMG_SETTINGS | {"schedule": "cosine"}, **common)
    evaluation = evaluate_run(run, meteor=False, device=device)
    annotations = open_store(store).annotations()
    report = write_report([store, run], folder / "report.html", videos=[videos], overwrite=True)
    return Demo(evaluation, {item_id: annotations[item_id].captions for item_id in evaluation.captions}, report)

"""Extract video features in one pass, keep them in a reproducible store, and train captioners from it.

The names here are the whole public API; every module below is private. Each is imported on first use, so that
reading a store or scoring captions never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

_HOMES = {
    "open_store": "cache_schema.store",
    "extract_features": "extract.extraction",
    "list_kinds": "extract.listing",
    "annotate": "cache_schema.annotate",
    "describe_store": "cache_schema.maintenance.describe",
    "verify_store": "cache_schema.maintenance.verify",
    "pack_stores": "cache_schema.maintenance.pack",
    "compact_store": "cache_schema.maintenance.compact",
    "remove_feature": "cache_schema.maintenance.compact",
    "import_features": "cache_schema.exchange.importing",
    "export_features": "cache_schema.exchange.exporting",
    "import_scene_graphs": "extract.exchange.graph_import",
    "export_keyframes": "extract.exchange.keyframe_export",
    "to_networkx": "cache_schema.scene_graphs",
    "train_concepts": "train.concepts.stages",
    "train_captioner": "train.captioner",
    "evaluate_run": "train.evaluate",
    "score_captions": "eval.scoring",
    "compare_captions": "eval.scoring",
    "caption_files": "workflows.caption",
    "write_report": "report.page",
    "run_recipe": "workflows.recipe",
    "run_demo": "workflows.demo",
    "StoreDataset": "cache_schema.dataset",
    "collate": "cache_schema.dataset",
    "Extractor": "extract.extractor",
    "Frames": "extract.inputs",
    "Windows": "extract.inputs",
    "Audio": "extract.inputs",
    "Stored": "extract.inputs",
    "Annotations": "extract.inputs",
    "Captioner": "models.captioner",
    "TrainSettings": "models.settings",
    "ReelcacheError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


if TYPE_CHECKING:
    from reelcache.cache_schema.annotate import annotate as annotate
    from reelcache.cache_schema.dataset import StoreDataset as StoreDataset
    from reelcache.cache_schema.dataset import collate as collate
    from reelcache.cache_schema.exchange.exporting import export_features as export_features
    from reelcache.cache_schema.exchange.importing import import_features as import_features
    from reelcache.cache_schema.maintenance.compact import compact_store as compact_store
    from reelcache.cache_schema.maintenance.compact import remove_feature as remove_feature
    from reelcache.cache_schema.maintenance.describe import describe_store as describe_store
    from reelcache.cache_schema.maintenance.pack import pack_stores as pack_stores
    from reelcache.cache_schema.maintenance.verify import verify_store as verify_store
    from reelcache.cache_schema.scene_graphs import to_networkx as to_networkx
    from reelcache.cache_schema.store import open_store as open_store
    from reelcache.errors import ReelcacheError as ReelcacheError
    from reelcache.eval.scoring import compare_captions as compare_captions
    from reelcache.eval.scoring import score_captions as score_captions
    from reelcache.extract.exchange.graph_import import import_scene_graphs as import_scene_graphs
    from reelcache.extract.exchange.keyframe_export import export_keyframes as export_keyframes
    from reelcache.extract.extraction import extract_features as extract_features
    from reelcache.extract.extractor import Extractor as Extractor
    from reelcache.extract.inputs import Annotations as Annotations
    from reelcache.extract.inputs import Audio as Audio
    from reelcache.extract.inputs import Frames as Frames
    from reelcache.extract.inputs import Stored as Stored
    from reelcache.extract.inputs import Windows as Windows
    from reelcache.extract.listing import list_kinds as list_kinds
    from reelcache.models.captioner import Captioner as Captioner
    from reelcache.models.settings import TrainSettings as TrainSettings
    from reelcache.report.page import write_report as write_report
    from reelcache.train.captioner import train_captioner as train_captioner
    from reelcache.train.concepts.stages import train_concepts as train_concepts
    from reelcache.train.evaluate import evaluate_run as evaluate_run
    from reelcache.workflows.caption import caption_files as caption_files
    from reelcache.workflows.demo import run_demo as run_demo
    from reelcache.workflows.recipe import run_recipe as run_recipe

"""The commands that take features from other tools, and give them ours."""

import os
from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from reelcache.cli.options import FeatureName, IdMap, LiveStore, Overwrite, Settings, StoreArgument
from reelcache.cli.printing import note, note_ids, note_withdrawn
from reelcache.cli.progress import shown_progress
from reelcache.errors import UsageError
from reelcache.settings import build, split_pairs


def import_(
    store: LiveStore,
    paths: Annotated[
        list[str],
        Argument(
            metavar="PATH...",
            help="Files or folders of .npy, .npz, .pt or .safetensors, HDF5, Parquet, or custom_prediction.json.",
        ),
    ],
    feature: FeatureName,
    id_map: IdMap = None,
    ids: Annotated[str | None, Option(metavar="FILE", help="The ids of an (N, T, D) array, one a line.")] = None,
    dataset: Annotated[str | None, Option(metavar="NAME", help="Which array of each file to take.")] = None,
    suffix: Annotated[str | None, Option(metavar="TEXT", help="What follows the id in a file's name.")] = None,
    shift: Annotated[int | None, Option(metavar="N", help="Add this to each key's number: 1 if key 0 is vid1.")] = None,
    times: Annotated[
        str | None, Option(metavar="NAME|none", help="The array of the rows' seconds, or none to leave times out.")
    ] = None,
    zeros: Annotated[
        Literal["keep", "absent"] | None, Option(help="What to do with videos whose zeros may never have been written.")
    ] = None,
    add: Annotated[bool, Option("--add", help="The files hold more items of a feature that was imported.")] = False,
    format: Annotated[Literal["hdf5", "zarr"] | None, Option(help="A new store's container; hdf5 by default.")] = None,
    images: Annotated[str | None, Option(metavar="DIR", help="For scene graphs of still images: their folder.")] = None,
    settings: Settings = None,
) -> None:
    """Import features or scene graphs that another tool made."""
    if all(path.endswith(".json") or os.path.isfile(os.path.join(path, "custom_prediction.json")) for path in paths):
        arrays = {"dataset": dataset, "suffix": suffix, "times": times, "zeros": zeros, "add": add}
        _refuse_options("importing scene graphs", id_map=id_map, ids=ids, shift=shift, format=format, **arrays)
        return _import_graphs(store, paths, feature, images, settings or [])
    _refuse_options("importing arrays", images=images, set=settings)
    from reelcache.cache_schema.exchange.importing import import_features

    with shown_progress() as progress:
        summary = import_features(
            store,
            paths,
            feature,
            id_map=id_map,
            ids=ids,
            dataset=dataset,
            suffix=suffix,
            shift=shift,
            times=times,
            zeros=zeros,
            add=add,
            format=format,
            progress=progress,
        )
    print(f"Imported {summary.imported:,} items as {feature}.")
    note_ids(summary.unmatched, "ids are unmatched and became new items (see --id-map)")
    note_ids(summary.missing, "items of the store are not in the files")
    note_ids(summary.passed_over, "files hold no arrays or lack the suffix, and were passed over")
    note_withdrawn(summary.withdrawn)
    _exit_on(summary.failures)


def export(
    store: StoreArgument,
    feature: FeatureName,
    out: Annotated[str, Option(metavar="PATH", help="A new folder, or a new .h5 or .parquet file.")],
    layout: Annotated[
        Literal["npy", "hdf5", "stacked", "parquet"] | None,
        Option(help="A file per item, a dataset per item, one (N, T, D) array, or a table. It follows --out."),
    ] = None,
    field: Annotated[str, Option(metavar="NAME", help="The field to write.")] = "values",
    id_map: IdMap = None,
    bare_numbers: Annotated[bool, Option("--bare-numbers", help='Write video7010 as "7010".')] = False,
    suffix: Annotated[str, Option(metavar="TEXT", help="Text to put after each id.")] = "",
    split: Annotated[list[str] | None, Option(metavar="NAME", help="Write only the items of these splits.")] = None,
    captions: Annotated[bool, Option("--captions", help="Write the captions and splits too, as JSON.")] = False,
    videos: Annotated[
        list[str] | None, Option(metavar="SOURCE", help="Write the feature's frames of these videos, as images.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a feature in a layout that other tools read, or its keyframes for a scene-graph detector."""
    if videos:
        arrays = {"layout": layout, "field": field != "values", "bare_numbers": bare_numbers, "suffix": suffix}
        _refuse_options(
            "exporting keyframes", id_map=id_map, split=split, captions=captions, overwrite=overwrite, **arrays
        )
        return _export_keyframes(store, feature, out, videos)
    from reelcache.cache_schema.exchange.exporting import export_features

    with shown_progress() as progress:
        summary = export_features(
            store,
            feature,
            out,
            layout=layout,
            field=field,
            id_map=id_map,
            bare_numbers=bare_numbers,
            suffix=suffix,
            splits=split or (),
            captions=captions,
            overwrite=overwrite,
            progress=progress,
        )
    print(f"Exported {summary.exported:,} items to {out}.")
    if summary.captions:
        print(f"Their captions and splits are in {summary.captions}.")
    note_ids(summary.unmatched, "items are unmatched in the id map and kept their ids")
    note_ids(summary.skipped, "items are absent or failed, and were left out")


def _refuse_options(job: str, **options: object) -> None:
    if given := [f"--{name.replace('_', '-')}" for name, value in options.items() if value]:
        raise UsageError(f"{', '.join(given)} cannot be used when {job}.")


def _exit_on(failures: dict[str, str]) -> None:
    for id, reason in failures.items():
        note(f"failed: {id}: {reason}")
    if failures:
        raise Exit(1)


@dataclass(frozen=True, kw_only=True)
class _GraphSettings:
    max_triplets: int | None = None
    short_side: int | None = None
    long_side: int | None = None


def _import_graphs(store: str, paths: list[str], feature: str, images: str | None, pairs: list[str]) -> None:
    from reelcache.extract.exchange.graph_import import import_scene_graphs

    settings = vars(build(_GraphSettings, split_pairs(pairs, what="--set"), what="--set"))
    given = {key: value for key, value in settings.items() if value is not None}
    failures: dict[str, str] = {}
    for path in paths:
        with shown_progress() as progress:
            summary = import_scene_graphs(store, path, feature=feature, images=images, progress=progress, **given)
        print(f"Imported {summary.triplets:,} triplets of {summary.items:,} items as {feature}.")
        note_ids(summary.unmatched, "ids are no item of the store, and were left out")
        failures |= summary.failures
    _exit_on(failures)


def _export_keyframes(store: str, feature: str, out: str, videos: list[str]) -> None:
    from reelcache.extract.exchange.keyframe_export import export_keyframes

    with shown_progress() as progress:
        summary = export_keyframes(store, feature, out, videos=videos, progress=progress)
    print(f"Exported {summary.images:,} frames of {summary.items:,} items to {out}.")
    _exit_on(summary.failures)

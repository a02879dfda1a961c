"""The ``extract`` and ``features`` commands."""

import dataclasses
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from reelcache.allocator import collect_garbage_rarely
from reelcache.cli.options import Device, Json, Weights
from reelcache.cli.printing import note, note_ids, note_withdrawn, print_json, print_table, size
from reelcache.cli.progress import shown_progress
from reelcache.settings import split_pairs

if TYPE_CHECKING:
    from reelcache.extract.summary import ExtractionSummary


def extract(
    store: Annotated[str, Option(metavar="DIR", help="The store to make or extend; also s3://BUCKET/PREFIX.")],
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE...", help="Files, folders, archives, Parquet files or lists; also URLs."),
    ] = None,
    feature: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="[NAME=]KIND[,key=value]...; by default the store's own, or look."),
    ] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="modern, cmg-msrvtt, cmg-msvd or rescap.")] = None,
    format: Annotated[Literal["hdf5", "zarr"] | None, Option(help="A new store's container; hdf5 by default.")] = None,
    device: Device = "auto",
    workers: Annotated[int | None, Option(metavar="N", help="Video reader processes; one per core by default.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Take every Nth file or archive, from number I, counting from 0.")
    ] = None,
    weights: Weights = None,
    reader: Annotated[Literal["pyav", "decord"], Option(help="decord only to match features made with it.")] = "pyav",
    accept_partial: Annotated[
        bool, Option("--accept-partial", help="Keep the readable part of a damaged file, and mark it.")
    ] = False,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Run networks in bfloat16 on a CPU that has it.")] = False,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Try files that failed before again.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let other files take over the ids of stored items.")
    ] = False,
    segment_seconds: Annotated[float, Option(help="Publish finished items this often.")] = 30.0,
    stall_seconds: Annotated[float, Option(help="Give up on a file when its reader is silent this long.")] = 120.0,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be done and how much disk it takes.")] = False,
) -> None:
    """Extract the features that a store lacks, decoding each file once."""
    collect_garbage_rarely()
    from reelcache.extract.extraction import extract_features

    with shown_progress() as progress:
        summary = extract_features(
            sources or [],
            store,
            feature or [],
            preset=preset,
            weights=split_pairs(weights or [], what="--weights"),
            format=format,
            device=device,
            workers=workers,
            scheduler=scheduler,
            shard=shard,
            reader=reader,
            accept_partial=accept_partial,
            bfloat16=bfloat16,
            retry_failed=retry_failed,
            overwrite=overwrite,
            segment_seconds=segment_seconds,
            stall_seconds=stall_seconds,
            dry_run=dry_run,
            progress=progress,
        )
    _note_left_out(summary.not_media)
    note_ids(summary.vanished, "stored items are not among these sources (`reelcache remove --items` withdraws them)")
    if dry_run:
        note_ids(summary.uncounted, "archives are not counted, as that would mean fetching them whole")
        note_withdrawn(summary.withdrawn)
        _print_plan(summary)
        return
    print_extraction(summary)
    if summary.failures:
        raise Exit(1)


def _note_left_out(names: list[str]) -> None:
    from reelcache.sources.archives import is_archive

    archives = [name for name in names if is_archive(name.rpartition("/")[2])]
    note_ids(archives, "archives were taken for unpacked, as media lie beside or below them (name them to read them)")
    others = sorted(set(names).difference(archives))
    note_ids(others, "files were left out, as their extensions are not those of video, sound or images")


def _print_plan(summary: "ExtractionSummary") -> None:
    sizes = {name: f"about {size(count)}" for name, count in summary.estimated_bytes.items()}
    rows = [(name, count, sizes.get(name, "not estimated")) for name, count in summary.due.items()]
    print_table(["feature", "items to extract", "disk before compression"], rows)
    print(f"{summary.items} items found. This was a dry run: nothing was written.")


def print_extraction(summary: "ExtractionSummary") -> None:
    for item_id, failures in sorted(summary.failures.items()):
        by_reason = defaultdict(list)
        for name, reason in failures.items():
            by_reason[reason].append(name)
        for reason, names in by_reason.items():
            note(f"failed: {item_id} ({', '.join(names)}): {reason}")
    for item_id in sorted(summary.partial):
        note(f"partial: {item_id}: only its readable part was used")
    note_withdrawn(summary.withdrawn)
    if summary.not_retried:
        note(f"{summary.not_retried} of these failed in an earlier run; --retry-failed tries them again.")
    due = ", ".join(f"{name} {count}" for name, count in summary.due.items() if count)
    idle = "Nothing new to do." if summary.failures else "Nothing to do: the store is up to date."
    done = f"Items processed in {summary.seconds:.1f} s: {due}." if due else idle
    print(done + (f" {len(summary.failures)} failed." if summary.failures else ""))
    if summary.pace:
        print(summary.pace)


def features(as_json: Json = False) -> None:
    """List the kinds of feature, their options and shapes, and whether their weights are here."""
    from reelcache.extract.listing import list_kinds
    from reelcache.extract.registry import PRESETS

    kinds = list_kinds()
    if as_json:
        print_json({"kinds": [dataclasses.asdict(kind) for kind in kinds], "presets": PRESETS})
        return
    for kind in kinds:
        options = " ".join(key if value is None else f"{key}={value}" for key, value in kind.options.items())
        print(
            f"{kind.name}: {kind.summary}\n  shape:   {kind.shape}\n  options: {options}\n  weights: {kind.weights}\n"
        )
    print_table(["preset", "features"], [(name, " ".join(members)) for name, members in PRESETS.items()])

"""The commands that inspect, tidy and share a store."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from reelcache.cli.options import Json, LiveStore, Overwrite, StoreArgument
from reelcache.cli.printing import (
    LISTED,
    note,
    note_ids,
    note_withdrawn,
    print_json,
    print_model_captions,
    print_table,
    size,
)
from reelcache.cli.progress import shown_progress
from reelcache.errors import UsageError

if TYPE_CHECKING:
    from reelcache.cache_schema.maintenance.pack import PackSummary


def info(store: StoreArgument, as_json: Json = False) -> None:
    """Show a store's features, how they were made and what failed, and its captions."""
    from reelcache.cache_schema.maintenance.describe import describe_store

    found = describe_store(store)
    if as_json:
        print_json(found)
        return
    features, annotations = found["features"], found["annotations"]
    disk = "" if found["disk_bytes"] is None else f", {size(found['disk_bytes'])} on disk"
    print(f"{store}: {'live' if found['live'] else 'packed'} {found['format']} store{disk}")
    for key in ("description", "licence", "citation"):
        if found[key]:
            # A stranger's text must not steer the terminal.
            print(
                f"{key.capitalize()}: "
                + "".join(one if one.isprintable() or one == "\n" else " " for one in found[key])
            )
    if random := [name for name, feature in features.items() if feature["random_weights"]]:
        print(f"RANDOM WEIGHTS in {', '.join(random)}: good for timing, and for nothing else.")
    if found["lost_segments"]:
        note_ids(found["lost_segments"], "segments are missing; finish copying the store, or run `reelcache verify`")
    splits = ", ".join(f"{split} {count:,}" for split, count in annotations["splits"].items())
    timed = f" ({annotations['timed_captions']:,} timed)" if "timed_captions" in annotations else ""
    counted = f"{annotations['captions']:,} captions{timed} for {annotations['items']:,} items; splits: {splits}"
    print(counted if annotations["items"] else "No captions.")
    print_model_captions(annotations.get("model_captions", {}))
    print()
    print_table(
        ["feature", "kind", "ok", "absent", "partial", "failed", "in memory"],
        (
            [
                name,
                feature["provenance"]["kind"],
                *(f"{n:,}" for n in feature["counts"].values()),
                size(feature["bytes"]),
            ]
            for name, feature in features.items()
        ),
    )
    for name, feature in features.items():
        print(f"\n{name}{'  (RANDOM WEIGHTS)' if feature['random_weights'] else ''}")
        for label, text in _feature_lines(feature):
            if text:
                print(f"  {label:<12} {text}")


def _feature_lines(feature: dict[str, Any]) -> list[tuple[str, str]]:
    def pairs(values: dict[str, Any]) -> str:
        return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items())

    def shape(field: dict[str, Any]) -> str:
        rows = " to ".join(map(str, dict.fromkeys(field["rows"])))
        return f"{field['dtype']} ({', '.join([rows, *map(str, field['row_shape'])])})"

    provenance, partial, failures = feature["provenance"], feature["partial"], list(feature["failures"].items())
    return [
        ("type", provenance["type"]),
        ("fingerprint", feature["fingerprint"]),
        ("fields", ", ".join(f"{name} {shape(field)}" for name, field in feature["fields"].items())),
        ("settings", pairs(provenance["settings"])),
        ("identity", pairs(provenance["identity"])),
        ("labels", ", ".join(f"{len(names):,} {kind}" for kind, names in provenance["labels"].items())),
        ("notes", pairs({key: value for key, value in provenance["notes"].items() if key not in ("spec", "code")})),
        ("splits", ", ".join(f"{split} {count:,}" for split, count in feature["splits"].items())),
        *(("absent", f"{count:,}: {reason}") for reason, count in list(feature["absent"].items())[:LISTED]),
        ("partial", ", ".join(partial[:LISTED]) + (", ..." if len(partial) > LISTED else "")),
        *(("failed", f"{id}: {reason}") for id, reason in failures[:LISTED]),
        ("failed", f"and {len(failures) - LISTED:,} more, which --json lists" if len(failures) > LISTED else ""),
        ("extend with", feature["extend"] or "nothing: reelcache cannot repeat how it was made"),
    ]


def verify(
    store: StoreArgument,
    read_only: Annotated[bool, Option("--read-only", help="Do not record damaged items as failed.")] = False,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Give up for good the files that the store cannot be opened without.")
    ] = False,
) -> None:
    """Check every item against its checksum, and mark damaged ones for the next extract."""
    from reelcache.cache_schema.maintenance.verify import verify_store

    if read_only and accept_loss:
        raise UsageError("--accept-loss changes the store, so it cannot go with --read-only.")
    with shown_progress() as progress:
        result = verify_store(store, record=not read_only, accept_loss=accept_loss, progress=progress)
    for damage in result.damaged:
        print(f"{damage.feature} {damage.id}: {damage.reason}")
    for problem in result.problems:
        print(problem)
    faults = f"{len(result.damaged):,} damaged"
    if result.problems:
        faults += f", and {len(result.problems):,} other faults"
    print(f"Checked {result.checked:,} entries: {'all intact' if result.ok else faults}.")
    if result.damaged:
        recorded = all(damage.recorded for damage in result.damaged)
        note(
            "If the store is still being copied, they come back when the copy ends. "
            "If not, the command that made them (extract or import) now repairs them."
            if recorded
            else "Nothing was changed. Get the store again, or run verify on a live store that you may write to."
        )
    if not result.ok:
        raise Exit(1)


def pack(
    stores: Annotated[list[str], Argument(metavar="STORE...", help="Live or packed stores.")],
    out: Annotated[str, Option(metavar="OUT.h5|OUT.zarr", help="The packed store to write.")],
    feature: Annotated[list[str] | None, Option(metavar="NAME", help="Keep only these features.")] = None,
    split: Annotated[list[str] | None, Option(metavar="NAME", help="Keep only the items of these splits.")] = None,
    licence: Annotated[
        str | None, Option("--licence", "--license", metavar="TEXT", help="Its licence, such as cc-by-4.0.")
    ] = None,
    citation: Annotated[str | None, Option(metavar="TEXT", help="How to cite it, such as a BibTeX entry.")] = None,
    description: Annotated[str | None, Option(metavar="TEXT", help="What it holds, in plain text.")] = None,
    card: Annotated[bool, Option("--card", help="Write a data card for the Hugging Face Hub, as README.md.")] = False,
    repo: Annotated[str | None, Option(metavar="USER/NAME", help="Its name on the Hub, for the card's lines.")] = None,
    last_wins: Annotated[bool, Option("--last-wins", help="Where stores disagree on an item, take the last.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Merge stores into one .h5 file or one .zarr folder, to share."""
    from reelcache.cache_schema.maintenance.pack import pack_stores

    if repo and not card:
        raise UsageError("--repo names the data set in its card. Add --card.")
    if card:
        from reelcache.workflows.card import UNNAMED, card_path, write_card

        card_path(out, repo or UNNAMED, overwrite=overwrite)
    with shown_progress() as progress:
        summary = pack_stores(
            stores,
            out,
            features=feature or (),
            splits=split or (),
            licence=licence,
            citation=citation,
            description=description,
            last_wins=last_wins,
            overwrite=overwrite,
            progress=progress,
        )
    note_withdrawn(summary.withdrawn)
    _print_written(summary, out)
    if card:
        hint = "" if repo else f" Its lines say {UNNAMED}; --repo sets that."
        print(f"Wrote its data card, {write_card(out, repo or UNNAMED, overwrite=overwrite)}.{hint}")


def unpack(
    packed: Annotated[str, Argument(metavar="PACKED", help="A packed .h5 or .zarr, or its URL.")],
    out: Annotated[str, Option(metavar="STORE", help="The live store to make.")],
    format: Annotated[Literal["hdf5", "zarr"] | None, Option(help="By default that of the packed store.")] = None,
) -> None:
    """Make a live store of a packed one, so that it can be extended."""
    from reelcache.cache_schema.maintenance.pack import unpack_store

    with shown_progress() as progress:
        summary = unpack_store(packed, out, format=format, progress=progress)
    _print_written(summary, out)


def _print_written(summary: "PackSummary", out: str) -> None:
    print_table(["feature", "items"], summary.items.items())
    print(f"Wrote {out}: {size(summary.disk_bytes)}, with annotations for {summary.annotated:,} items.")


def compact(store: LiveStore) -> None:
    """Merge a live store's segments and free dead space. Other jobs may keep running."""
    from reelcache.cache_schema.maintenance.compact import compact_store

    with shown_progress() as progress:
        done = compact_store(store, progress=progress)
    print(
        f"{done.files_before:,} files ({size(done.bytes_before)}) became {done.files_after:,} "
        f"({size(done.bytes_after)}). Leftovers of dead writers cleared: {done.leftovers}."
    )
    if done.damaged:
        note_ids([f"{one.feature} {one.id}" for one in done.damaged], "cannot be read, so their segments stay")
        note(f"Such as: {done.damaged[0].reason}. Finish copying the store or extract them, then compact again.")
        raise Exit(1)


def remove(
    store: LiveStore,
    feature: Annotated[str | None, Option(metavar="NAME", help="Remove this feature, and free its name.")] = None,
    items: Annotated[str | None, Option(metavar="FILE", help="Withdraw these items; one id on each line.")] = None,
) -> None:
    """Remove a feature from a live store, or withdraw items from all of it."""
    from reelcache.cache_schema.maintenance.edit import remove_feature, remove_items

    if feature is not None and items is None:
        print(f"Removed {feature} ({remove_feature(store, feature):,} items). `reelcache compact` frees the space.")
    elif items is not None and feature is None:
        done = remove_items(store, items)
        note_ids(done.unknown, "ids are not in the store")
        print(f"Withdrew {len(done.removed):,} items. Their bytes stay on the disk until `reelcache compact`.")
    else:
        raise UsageError("Give either --feature NAME or --items FILE.")


def restore(
    store: LiveStore, items: Annotated[str, Option(metavar="FILE", help="The withdrawn items; one id on each line.")]
) -> None:
    """Let withdrawn items into a live store again."""
    from reelcache.cache_schema.maintenance.edit import restore_items

    print(f"Restored {len(restore_items(store, items)):,} items. The next `extract` and `annotate` bring them back.")


def rename(
    store: LiveStore,
    old: Annotated[str, Argument(metavar="OLD", help="The feature's name.")],
    new: Annotated[str, Argument(metavar="NEW", help="Its new name.")],
) -> None:
    """Give a feature of a live store another name."""
    from reelcache.cache_schema.maintenance.edit import rename_feature

    with shown_progress() as progress:
        count = rename_feature(store, old, new, progress=progress)
    print(f"Renamed {old} to {new} ({count:,} items). `reelcache compact` frees the space of the old copy.")

"""The commands that deal in text: annotate, score and compare."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reelcache.cli.options import IdMap, Json, Overwrite
from reelcache.cli.printing import note, note_withdrawn, print_json, print_model_captions, print_table
from reelcache.settings import split_pairs

if TYPE_CHECKING:
    from reelcache.eval.reports import Comparison, ScoreReport

Split = Annotated[str | None, Option(metavar="NAME", help="Use only this split of the references.")]
Columns = Annotated[
    str | None,
    Option(
        metavar="id=COL,caption=COL,...", help="The column or key of id, caption, start, end, span, split or category."
    ),
]
WithMeteor = Annotated[bool, Option(help="Add METEOR, if Java and the meteor extra are installed.")]


def annotate(
    store: Annotated[str, Argument(help="A live store. It is made if it does not exist.")],
    files: Annotated[
        list[str] | None,
        Argument(help="JSON, CSV, text, Parquet or subtitle files, or folders and archives with sidecars; also URLs."),
    ] = None,
    from_feature: Annotated[
        str | None, Option("--from", metavar="FEATURE", help="Make captions of its text, marked as a model's.")
    ] = None,
    split: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="A list of a split's ids. It wins over the files.")
    ] = None,
    id_map: IdMap = None,
    columns: Columns = None,
    encoding: Annotated[
        str, Option(metavar="NAME", help="That of the text files, such as utf-16 or cp1252.")
    ] = "utf-8",
    shift: Annotated[int | None, Option(metavar="N", help="Add this to the number in each of the files' ids.")] = None,
    add: Annotated[bool, Option("--add", help="Keep the captions that the items have from other files.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Drop the captions that they have from other files or models.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Add captions, splits and categories to a store."""
    from reelcache.cache_schema.annotate import annotate as annotate_store
    from reelcache.captions.ids import some

    summary = annotate_store(
        store,
        files or [],
        from_feature=from_feature,
        splits=split_pairs(split or [], what="--split"),
        id_map=id_map,
        columns=columns,
        encoding=encoding,
        shift=shift,
        add=add or None,
        overwrite=overwrite,
    )
    note_withdrawn(summary.withdrawn)
    if as_json:
        print_json(asdict(summary))
    else:
        print(f"{store} has {summary.captions:,} captions for {summary.items:,} items.")
        print_model_captions(summary.model_captions)
        if summary.timed_captions:
            print(f"{summary.timed_captions:,} of the captions have a start and an end.")
        if summary.items_with_category:
            print(f"{summary.items_with_category:,} items have a category.")
        rows = [(name, count, summary.splits_with_features.get(name, 0)) for name, count in summary.splits.items()]
        print_table(["split", "items", "with features"], rows)
        if summary.seeded:
            print(f"No split was given for {summary.seeded:,} items, so a seeded one was made. --split sets your own.")
        for count, what, ids in [
            (summary.captions_without_video, "Captions with no video in the store", summary.ids_without_video),
            (len(summary.videos_without_caption), "Videos with no caption", summary.videos_without_caption),
        ]:
            print(f"{what}: {count:,}" + (f" ({some(ids)})" if ids else ""))
    _warn(summary.warnings)


def score(
    predictions: Annotated[Path, Argument(help="COCO result JSON, a JSON mapping, a TSV, or a run's folder.")],
    references: Annotated[str, Argument(help="Any file that annotate reads, or a store.")],
    split: Split = None,
    id_map: IdMap = None,
    columns: Columns = None,
    meteor: WithMeteor = True,
    per_item: Annotated[Path | None, Option(metavar="FILE.csv", help="Write each item's scores here.")] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Score captions against references."""
    from reelcache.eval.reports import per_item_file
    from reelcache.eval.scoring import score_captions

    if per_item:
        per_item_file(per_item, inputs=[predictions, references, id_map], overwrite=overwrite)
    report = score_captions(predictions, references, split=split, id_map=id_map, columns=columns, meteor=meteor)
    print_scores(report, as_json=as_json)
    if per_item:
        report.write_per_item(per_item, overwrite=overwrite)


def compare(
    a: Annotated[Path, Argument(help="The baseline: a predictions file or an evaluated run's folder.")],
    b: Annotated[Path, Argument(help="What to compare with it.")],
    references: Annotated[str | None, Argument(help="A caption file or a store. Default: the runs' own.")] = None,
    split: Split = None,
    id_map: IdMap = None,
    columns: Columns = None,
    meteor: WithMeteor = True,
    as_json: Json = False,
) -> None:
    """Tell whether two systems' scores differ beyond noise."""
    from reelcache.eval.reports import METRIC_LABELS
    from reelcache.eval.scoring import compare_captions

    comparison = compare_captions(a, b, references, split=split, id_map=id_map, columns=columns, meteor=meteor)
    if as_json:
        print_json(comparison.to_json())
    else:
        rows = [
            (
                METRIC_LABELS[key],
                f"{100 * metric.a:.1f}",
                f"{100 * metric.b:.1f}",
                f"{100 * metric.difference:+.1f}",
                " to ".join(f"{100 * end:+.1f}" for end in metric.interval),
                f"{metric.p_value:.3f}",
                f"{'B' if metric.difference > 0 else 'A'} is better" if metric.beyond_noise else "within noise",
            )
            for key, metric in comparison.metrics.items()
        ]
        print(f"A: {a}\nB: {b}")
        print_table(["metric", "A", "B", "B - A", "95% interval", "p", "verdict"], rows)
        print(_coverage(comparison))
    _warn(comparison.warnings)


def print_scores(report: "ScoreReport", *, as_json: bool = False) -> None:
    """Print the scores and what they cover, and the warnings to standard error."""
    from reelcache.eval.reports import METRIC_LABELS

    if as_json:
        print_json(report.to_json())
    else:
        rows = [
            (METRIC_LABELS[key], f"{100 * value:.1f}", " to ".join(f"{100 * end:.1f}" for end in report.intervals[key]))
            for key, value in report.corpus.items()
        ]
        print_table(["metric", "score", "95% interval"], rows)
        print(_coverage(report))
    _warn(report.warnings)


def _coverage(result: "ScoreReport | Comparison") -> str:
    whole = f"the {result.split} split" if result.split else "the references"
    return f"Scored {result.items:,} of the {result.split_items:,} items in {whole}. Tokens: {result.tokens}."


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")

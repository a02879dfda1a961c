"""The commands that train a model and use it."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit, Option

from reelcache.cli.captions import WithMeteor, print_scores
from reelcache.cli.options import Device, Json, Overwrite, Settings, StoreArgument, Weights
from reelcache.cli.printing import note, print_json
from reelcache.cli.progress import shown_progress
from reelcache.settings import split_pairs

RunArgument = Annotated[str, Argument(metavar="RUN", help="The --out of `reelcache train`.")]
Beam = Annotated[int | None, Option(metavar="N", help="Search with a beam of this width; 1 is greedy.")]
Search = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change the search: beam, length_penalty or candidates."),
]
TrustCode = Annotated[bool, Option("--trust-code", help="Allow the Python code that the run names or carries.")]
Seed = Annotated[int | None, Option(metavar="N", help="The random seed; 0 by default.")]


def _settings(pairs: list[str] | None, **flags: int | None) -> dict[str, Any]:
    given = [f"{key}={value}" for key, value in flags.items() if value is not None]
    return split_pairs([*(pairs or []), *given], what="--set")


def concepts(
    store: StoreArgument,
    out: Annotated[str, Option(metavar="DIR", help="The folder for the classes and the localizer.")],
    feature: Annotated[str | None, Option(metavar="NAME", help="The keyframe maps, if there are several.")] = None,
    classes: Annotated[str | None, Option(metavar="FILE", help="Your own concepts, one on each line.")] = None,
    seed: Seed = None,
    settings: Settings = None,
    device: Device = "auto",
) -> None:
    """Learn where the captions' nouns are in the frames, for --model cmg."""
    import shlex

    from reelcache.train.concepts.stages import train_concepts

    with shown_progress() as progress:
        summary = train_concepts(
            store,
            out,
            feature=feature,
            classes=classes,
            settings=_settings(settings, seed=seed),
            device=device,
            progress=progress,
        )
    if "val_top5" in summary.attention:
        bleu, top5 = (100 * summary.attention[key] for key in ("val_Bleu_4", "val_top5"))
        print(f"Attention LSTM on the validation split: BLEU-4 {bleu:.1f}, top-5 accuracy {top5:.1f}.")
    command = shlex.join(["reelcache", "extract", "--store", store, "--feature", f"concepts,weights={out}"])
    print(f"Trained a localizer for {len(summary.classes)} concepts. Next: {command}")


def train(
    store: StoreArgument,
    out: Annotated[str, Option(metavar="RUN", help="The run's folder. An interrupted run resumes.")],
    model: Annotated[str, Option(metavar="NAME", help="A captioner such as lstm or cmg, or module:Class.")] = "lstm",
    feature: Annotated[list[str] | None, Option(metavar="NAME", help="Read these; by default all that suit.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="At most this many; by default as suits the data.")] = None,
    seed: Seed = None,
    init: Annotated[str | None, Option(metavar="RUN", help="Start from this run's weights.")] = None,
    sentences: Annotated[
        str | None,
        Option(metavar="FILE", help="Also learn from this text: a sentence on each line, or a caption file."),
    ] = None,
    settings: Settings = None,
    weights: Annotated[
        list[str] | None, Option(metavar="NAME=PATH", help="The folder of a feature's model, for its text side.")
    ] = None,
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Train a captioner from a store alone."""
    from reelcache.workflows.training import train_captioner

    chosen = _settings(settings, epochs=epochs, seed=seed)
    with shown_progress() as progress:
        summary = train_captioner(
            store,
            out,
            model=model,
            features=feature or (),
            init=init,
            sentences=sentences,
            settings=chosen,
            weights=split_pairs(weights or [], what="--weights"),
            device=device,
            trust_code=trust_code,
            progress=progress,
        )
    print(f"Kept epoch {summary.best['epoch']} of {summary.epochs} in {out}.")
    if summary.baseline is not None:
        print(summary.baseline.describe())


def evaluate(
    run: RunArgument,
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="By default the one that it was trained on.")
    ] = None,
    split: Annotated[str, Option(metavar="NAME", help="A split, or all.")] = "test",
    beam: Beam = None,
    settings: Search = None,
    meteor: WithMeteor = True,
    include_seen: Annotated[bool, Option("--include-seen", help="Also score items that the run has seen.")] = False,
    out: Annotated[str | None, Option(metavar="DIR", help="Write the predictions here instead of into RUN.")] = None,
    per_item: Annotated[str | None, Option(metavar="FILE.csv", help="Write each item's scores here.")] = None,
    device: Device = "auto",
    as_json: Json = False,
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Caption a split, write the captions as COCO results, and score them."""
    from reelcache.eval.reports import per_item_file
    from reelcache.train.evaluate import evaluate_run

    if per_item is not None:
        per_item_file(per_item, inputs=[run, store], overwrite=overwrite)
    result = evaluate_run(
        run,
        store=store,
        split=split,
        beam=beam,
        settings=_settings(settings),
        meteor=meteor,
        include_seen=include_seen,
        out=out,
        overwrite=overwrite,
        device=device,
        trust_code=trust_code,
    )
    if as_json:
        counts = {"items": len(result.captions), "split_items": result.split_items, "split": split}
        print_json((result.scores.to_json() if result.scores else counts) | {"search": asdict(result.search)})
        for warning in result.scores.warnings if result.scores else ():
            note(f"warning: {warning}")
    else:
        if result.scores is not None:
            print_scores(result.scores)
        else:
            print(f"Captioned {len(result.captions):,} of the {result.split_items:,} items, which have no references.")
        print(f"Search: {result.search.describe()}.")
    if result.scores is not None and per_item is not None:
        result.scores.write_per_item(per_item, overwrite=overwrite)
    note(f"The captions are in {result.predictions}.")


def caption(
    run: Annotated[str, Argument(metavar="RUN|hf:MODEL", help="The --out of `train`, or a vision-language model.")],
    files: Annotated[list[str], Argument(metavar="SOURCE...", help="Videos, images, folders, lists, or one store.")],
    every: Annotated[float | None, Option(metavar="SECONDS", help="Caption each piece of this length.")] = None,
    shots: Annotated[bool, Option("--shots", help="Caption each shot, and join equal neighbours.")] = False,
    top: Annotated[int | None, Option(metavar="N", help="Give up to N captions of each, with their scores.")] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="Write a .vtt, .srt, .csv or .json file.")] = None,
    beam: Beam = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change beam, length_penalty or candidates; for hf:MODEL, frames, prompt or max_tokens.",
        ),
    ] = None,
    category: Annotated[str | None, Option(metavar="NAME", help="For a run that reads categories.")] = None,
    weights: Weights = None,
    device: Device = "auto",
    as_json: Json = False,
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Caption new files, repeating the run's own extraction, or the items of a store."""
    from reelcache.workflows.caption import caption_files

    given = split_pairs(weights or [], what="--weights")
    with shown_progress() as progress:
        result = caption_files(
            run,
            files,
            every=every,
            shots=shots,
            top=top,
            out=out,
            beam=beam,
            settings=_settings(settings),
            category=category,
            weights=given,
            overwrite=overwrite,
            device=device,
            trust_code=trust_code,
            progress=progress,
        )
    if as_json:
        print_json(result.to_json() if every or shots or top else result.captions)
    elif out is None and top:
        for name, ranked in result.top.items():
            for text, score in ranked:
                print(f"{name}\t{text}\t{score:.4f}")
    elif out is None:
        for name, text in result.captions.items():
            print(f"{name}\t{text}")
    if out is not None and result.captions:
        noun = "caption" if len(result.captions) == 1 else "captions"
        note(f"Wrote {len(result.captions):,} {noun} to {out}.")
    for file, reason in result.failures.items():
        note(f"failed: {file}: {reason}")
    if result.failures:
        raise Exit(1)

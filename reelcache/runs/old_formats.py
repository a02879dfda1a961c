"""Turns what earlier releases wrote into a run's present format.

| Format | Release | Differs from the next in |
| --- | --- | --- |
| 1 | 0.1 | no checksums, key, ``items.json`` or origins of results; every model saved CMG's settings |
| 2 | 0.2 | ``recipes`` for ``provenances``; one search for everything; phrases in ``ngrams.json``, with a consensus |

Both name their stores by plain paths and URLs, keep the references among their results, and have the first consensus.

The values here are what those releases did. They stay as they are when a default changes.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reelcache.ngrams import DocumentFrequencies
from reelcache.seals import digest, unsealed

SAME_VIDEO_COSINE = 0.99
"""The retrieval of a run that began in format 2 takes any training video this near for the video itself."""

_KEYS_OF_FORMAT_1 = {"format", "model", "settings", "inputs", "recipes", "data", "stores"}
_MODELS_WITHOUT_GRAPHS = ("lstm", "rescap")
_GRAPH_SETTINGS = (
    *("concepts", "concept_parts", "neighbours", "frame_graph", "video_graph", "predicates"),
    *("triplets", "link_iou", "graph_dropout"),
)
_ADDED_SETTINGS = {"word_prior": False, "retrieve": 0, "bfloat16": False, "bleu_weight": 0.0, "candidates": 0}
_ADDED_GRAPH_SETTINGS = {"standardise_graphs": False, "concept_scores": False, "lone_objects": False}
_FIRST_GRAPH_DROPOUT = 0.6
_SEARCH_SETTINGS = ("beam", "length_penalty", "candidates")
PHRASES = "ngrams.json"
_UNCHECKED = "An earlier reelcache made these scores, and did not note from which weights and captions."


def read_description(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The content of ``run.json``, checked and with today's keys. ``format`` stays that of the file."""
    if saved["format"] == 1 and saved.keys() == _KEYS_OF_FORMAT_1:
        return _from_format_2(_from_format_1(saved))
    content = unsealed(saved)
    return _from_format_2(content) if content["format"] == 2 else content


def _from_format_1(saved: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(saved["settings"])
    if saved["model"] in _MODELS_WITHOUT_GRAPHS:
        settings = {key: value for key, value in settings.items() if key not in _GRAPH_SETTINGS}
    elif any(entry["role"] != "context" for entry in saved["inputs"]):
        settings |= _ADDED_GRAPH_SETTINGS
    elif settings.get("graph_dropout") == _FIRST_GRAPH_DROPOUT:
        del settings["graph_dropout"]  # That default did nothing in a run without graphs.
    return {
        **saved,
        "model": _without_lm_prefix(saved["model"]),
        "settings": settings,
        "key": digest(saved),
        # Text without spaces was not split into characters, so every space in a caption is one of its own.
        "tokens_are_spaced": True,
    }


def _from_format_2(saved: Mapping[str, Any]) -> dict[str, Any]:
    content = {"start": "", "files": {}, "model_places": [], "has_first_consensus": True, **saved}
    content["provenances"] = content.pop("recipes")
    content["settings"] = settings = _ADDED_SETTINGS | content["settings"]
    content["validation"] = {key: settings[key] for key in _SEARCH_SETTINGS if key in settings}
    if "model.py.txt" in content["files"]:
        content["model"] = _without_lm_prefix(content["model"])
    return content


def _without_lm_prefix(own_model: str) -> str:
    """A user's module could be called ``lm``, which now means a language model. It is looked for as ``my_lm``."""
    return f"my_{own_model}" if own_model.startswith("lm:") else own_model


def data_digest(corpora: Sequence[tuple[list[str], list[list[list[str]]]]], start: str) -> str:
    """The ``data`` of a run that lists no items: of each split's ids and tokens, and the ``data`` of its ``start``."""
    return digest(("".join(text_digest(corpus) for corpus in corpora) + start).encode())


def text_digest(value: object) -> str:
    """Releases took digests of Python's own spelling of a value. Only the folders that they began have such digests."""
    return digest(repr(value).encode())


def has_no_checksum(tensor_metadata: Mapping[str, str]) -> bool:
    """Whether this is the metadata of a safetensors file of format 1."""
    return tensor_metadata.keys() == {"record"}


def tensor_record(saved: Any) -> Any:
    """The record in a safetensors file. That of a checkpoint of format 1 was the history alone."""
    return {"history": saved} if isinstance(saved, list) else saved


def document_frequencies(files: Mapping[str, str], read: Callable[[str], bytes]) -> DocumentFrequencies | None:
    """The frequencies of a run of format 2 that was trained with ``candidates``. Other old runs have none."""
    if PHRASES not in files:
        return None
    saved = json.loads(read(PHRASES))
    counts = {tuple(phrase.split(" ")): count for phrase, count in saved["frequencies"].items()}
    return DocumentFrequencies.of_phrases(saved["documents"], counts)


def results_origin(
    saved: Mapping[str, Any] | None,
    *,
    run_format: int,
    split: str,
    search: Mapping[str, Any],
    read_parts: Callable[[], dict[str, Any]],
) -> Mapping[str, Any] | None:
    """The origin of a set of results with today's keys, given what is ``saved`` of it, if anything.

    Old results were found with the ``search`` that the run began with, apart from the beam, which their scores name.
    """
    if saved is None and run_format == 1 and (parts := read_parts()):
        files = {part: digest(content) for part, content in parts.items()}
        saved = {"weights": None, "split": split, "stores": [], "data": None, "warnings": [_UNCHECKED], "files": files}
    if saved is None or "search" in saved:
        return saved
    beam = read_parts().get("scores", search)["beam"]
    return {**saved, "search": {**search, "beam": beam}}


def scored_seen_items(saved: Mapping[str, Any]) -> bool:
    """Whether the origin of results is that of a release, which scored seen items of a held-out split unasked."""
    held_out = "search" not in saved and saved["split"] not in ("train", "all")
    return held_out and any("not a held-out score" in warning for warning in saved["warnings"])


def unpad_retrieved_captions(weights: dict[str, Any], prefix: str) -> None:
    """Older weights keep the retrieval's captions as (N, R, T), with rows of -1 up to the most that an example has."""
    grid = weights.get(f"{prefix}captions")
    if grid is not None and grid.ndim == 3:
        real = grid[..., 0] >= 0
        counts = real.sum(1)
        tables = {"captions": grid[real], "counts": counts, "firsts": counts.cumsum(0) - counts}
        weights.update({prefix + name: table for name, table in tables.items()})

"""Notices that an edit has changed the numbers of a user's extractor, which its fingerprint cannot see.

A feature's notes keep digests of the code that began it, and a summary of what that code made of made-up input. Once
the code differs, it must make the same of that input.
"""

import subprocess
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from reelcache.cache_schema.provenance import CODE_NOTE
from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError
from reelcache.extract.backends.rows import count_of
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.extractor import defines
from reelcache.extract.faults import is_built_in
from reelcache.extract.inputs import Annotations, Stored
from reelcache.extract.machine_cache import keep, recalled
from reelcache.extract.own_code import class_digest, modules_digest
from reelcache.extract.readers.one_off import prepared_apart
from reelcache.extract.runtime.assembly import finish
from reelcache.extract.trials import trial_rows

Summary = dict[str, list[Any]]
"""For each field its shape, its length as a vector, and a few random projections; or a digest of its text."""

_PROJECTIONS = 4
_PREPARE_SECONDS = 15
_MAX_RELATIVE_ERROR = 1e-3  # Another processor or version of a library rounds otherwise by far less.


def unedited(feature: BoundExtractor, store: Store | None = None) -> BoundExtractor:
    """The feature with a note of its code, unless that now gives other numbers. ``store`` has its input, if any."""
    if is_built_in(feature.extractor):
        return feature
    cls, noted = type(feature.extractor), feature.provenance.notes.get(CODE_NOTE)
    code = {"modules": modules_digest(cls), "class": class_digest(cls)}
    if noted and code["modules"] and code["modules"] == noted.get("modules"):
        return feature
    key = [feature.provenance.fingerprint, code]
    if not (code["modules"] and (trial := recalled("edits", key, dict[str, Any]))):
        trial = _trial(feature, store)
        if code["modules"] and trial.get("output"):
            keep("edits", key, trial, dict[str, Any])
    now = code | trial
    if noted:
        _require_same(feature, noted, now)
        return feature
    provenance = replace(feature.provenance, notes=feature.provenance.notes | {CODE_NOTE: now})
    return replace(feature, provenance=provenance, spec=feature.spec and replace(feature.spec, begun=provenance))


def _require_same(feature: BoundExtractor, noted: dict[str, Any], now: dict[str, Any]) -> None:
    if "input" in noted and noted["input"] == now.get("input") and (noted.get("output") or now["output"]):
        if noted.get("output") and now["output"] and _alike(noted["output"], now["output"]):
            return
        change = "it gives other numbers now"
    elif noted.get("class") and now["class"] and noted["class"] != now["class"]:
        change = "made-up input cannot show whether it gives the same numbers"
    else:
        return
    raise ReelcacheError(
        f"{feature.provenance.kind} has been edited since {feature.name!r} was extracted, and {change}. Undo the edit, "
        f"or extract it under another name, or first run `reelcache remove STORE --feature {feature.name}`. "
        "Raise the class's `version` too, so that runs of the former numbers refuse the new ones."
    )


def _trial(feature: BoundExtractor, store: Store | None) -> dict[str, Any]:
    """A digest of the input and a summary of the output. There is none of an output that fails, is empty or varies."""
    rows = _made_up_rows(feature, store)
    if rows is None:
        return {}
    content = rows.tobytes() if isinstance(rows, np.ndarray) else rows[0].digest().encode()
    try:
        first, second = (_summary(fields) for fields in _outputs(feature, rows))
        output = first if first and second and _alike(first, second) else None
    except subprocess.TimeoutExpired:
        return {}
    except Exception:  # A user's own steps may reject made-up input. A real fault shows with the first item.
        output = None
    return {"input": xxhash.xxh3_64_hexdigest(content), "output": output}


def _made_up_rows(feature: BoundExtractor, store: Store | None) -> Any:
    wanted, rows = feature.input, trial_rows(feature.input, text=feature.reads_text)
    if isinstance(wanted, Stored) and rows is None:
        if store is None or wanted.feature not in store or "values" not in store[wanted.feature].fields:
            return None
        dtype, shape = store[wanted.feature].fields["values"]
        noise = np.random.RandomState(0).standard_normal((2, *shape))
        rows = (noise if dtype.kind == "f" else 10 * np.abs(noise)).astype(dtype)
    # With a third row, a mean differs from a median.
    return rows if isinstance(wanted, Annotations) else np.concatenate([rows, rows[:1]])


def _outputs(feature: BoundExtractor, rows: Any) -> list[dict[str, np.ndarray] | None]:
    """What would be stored of the rows, computed twice."""
    extractor, inputs = feature.extractor, [rows.copy(), rows.copy()]
    of_annotation = isinstance(feature.input, Annotations)
    beside = {"annotation": rows[0]} if of_annotation and defines(extractor, "finish") else {}
    if of_annotation and not defines(extractor, "prepare"):
        return [finish(feature, dict(beside)) for _ in inputs]
    if feature.reads_media and defines(extractor, "prepare") and not feature.batched:
        # Only readers ever run this step, so it may count on being in a process that can be replaced.
        results = prepared_apart(extractor, inputs, timeout_seconds=_PREPARE_SECONDS)
    else:
        results = [extractor.prepare(one) for one in inputs]
    if feature.batched:
        import torch

        from reelcache.extract.backends.step import BatchStep

        step = BatchStep(feature, torch.device("cpu"))
        results = [step([one], plain=True) for one in results]
    return [finish(feature, _as_fields(one) | beside) for one in results]


def _as_fields(rows: Any) -> dict[str, Any]:
    fields = {key: np.asarray(values) for key, values in (rows if isinstance(rows, dict) else {"values": rows}).items()}
    return {"times": np.arange(count_of(fields), dtype=np.float64)} | fields


def _summary(fields: dict[str, np.ndarray] | None) -> Summary | None:
    if not any(np.count_nonzero(values) for key, values in (fields or {}).items() if key != "times"):
        return None
    summary: Summary = {}
    for key, values in (fields or {}).items():
        if values.dtype.kind in "TU":
            summary[key] = [xxhash.xxh3_64_hexdigest("\0".join(values.ravel().tolist()).encode(errors="replace"))]
            continue
        vector, random = values.astype(np.float64).ravel(), np.random.RandomState(0)  # Its stream never changes.
        numbers = [np.linalg.norm(vector), *(vector @ random.standard_normal(len(vector)) for _ in range(_PROJECTIONS))]
        summary[key] = [list(values.shape), *(float(f"{number:.6g}") for number in numbers)]
    return summary


def _alike(first: Summary, second: Summary) -> bool:
    if {key: parts[0] for key, parts in first.items()} != {key: parts[0] for key, parts in second.items()}:
        return False
    return all(
        np.allclose(first[key][1:], second[key][1:], rtol=0, atol=_MAX_RELATIVE_ERROR * first[key][1])
        for key in first
        if len(first[key]) > 1
    )

"""``ensemble_runs``: makes one run of several."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from reelcache.atomic import alone_in, replace_file
from reelcache.errors import ReelcacheError, UsageError
from reelcache.runs.folder import (
    DESCRIPTION,
    ENSEMBLE,
    FEATURE_WEIGHTS,
    ITEMS,
    MEMBERS,
    NGRAMS,
    VOCABULARY,
    WEIGHTS,
    Run,
    claim_run_folder,
    frequencies_file,
)
from reelcache.runs.learnt import UNKNOWN_START, joined
from reelcache.runs.old_formats import PHRASES
from reelcache.runs.places import places_of, remember_location
from reelcache.runs.tensor_files import BLANK_SEAL, with_seal
from reelcache.seals import SEAL, digest

logger = logging.getLogger(__name__)


def ensemble_runs(runs: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]) -> Path:
    """Write a run to ``out`` that averages the word probabilities of ``runs``, and searches as the first one does.

    They may differ in model and features, but must have the same vocabulary. ``out`` holds copies of them.
    """
    if isinstance(runs, str | os.PathLike) or len(runs) < 2:
        raise UsageError("An ensemble needs at least two runs.")
    members = [Run.read(run) for run in runs]
    first, folder = members[0], Path(out)
    for member in members:
        _require_compatible(member, members)
    key = digest([member.weights.digest for member in members])
    run = Run(
        folder=folder,
        model=ENSEMBLE,
        saved_settings=first.saved_settings,
        validation=first.search,
        inputs=list({entry.name: entry for member in members for entry in member.inputs}.values()),
        provenances={name: made for member in members for name, made in member.provenances.items()},
        data=digest([member.data for member in members]),
        key=key,
        has_first_consensus=first.has_first_consensus,
        suited=first.suited,
    )
    run.stores = _seen_from(folder, first, first.stores)
    claim_run_folder(folder, runs)
    with alone_in(folder, refusal=f"Another command is using {out}. Wait for it, or choose a new --out."):
        if (folder / DESCRIPTION).exists() and Run.read(folder).key != key:
            raise ReelcacheError(f"{out} holds another run. Choose a new --out.")
        if (folder / WEIGHTS).exists() and not (folder / DESCRIPTION).exists():
            raise ReelcacheError(f"{out} has {WEIGHTS} but no {DESCRIPTION}. Choose a new --out.")
        run.write(_files(members, folder))
        # The members have the weights. This file holds their joint digest, by which results are checked.
        record = {"record": json.dumps({"run": key}), SEAL: BLANK_SEAL}
        tensors = {"members/digest": np.frombuffer(key.encode(), np.uint8)}
        replace_file(folder / WEIGHTS, with_seal(safetensors.numpy.save(tensors, record)))
    if contents := dict.fromkeys(content for member in members for content in member.private_contents):
        logger.warning("Before you share %s: it holds %s", out, ", and ".join(contents))
    return folder


def _require_compatible(member: Run, members: Sequence[Run]) -> None:
    if member.model == ENSEMBLE:
        raise ReelcacheError(f"{member.folder} is an ensemble already. Name the runs that it was made of.")
    if member.read_tokens() != members[0].read_tokens():
        raise ReelcacheError(
            f"{member.folder} has another vocabulary than {members[0].folder}. "
            "Train them on the same captions, with the same min_count."
        )
    for other in members:
        for name in member.provenances.keys() & other.provenances.keys():
            if member.provenances[name].fingerprint != other.provenances[name].fingerprint:
                raise ReelcacheError(f"{member.folder} and {other.folder} read different features named {name!r}.")


def _seen_from(folder: Path, run: Run, places: list[str]) -> list[str]:
    """The same places of the run's, for a run in ``folder``."""
    for path in run.local_paths(places)[:1]:
        remember_location(path)
        return places_of(path, folder)
    return places


def _files(members: Sequence[Run], folder: Path) -> dict[str, bytes]:
    files = {VOCABULARY: members[0].file(VOCABULARY)}
    for number, member in enumerate(members):
        place = f"{MEMBERS}/{number}"
        files |= {f"{place}/{name}": content for name, content in sorted(_copy_of(member, folder / place).items())}
        for path in sorted(member.folder.glob(f"{FEATURE_WEIGHTS}/*/*")):
            name = path.relative_to(member.folder).as_posix()
            files[name] = member.file(name)
    learnt = joined([member.learnt or {UNKNOWN_START: []} for member in members])
    return files | {ITEMS: json.dumps(learnt).encode()}


def _copy_of(member: Run, folder: Path) -> dict[str, bytes]:
    """A member's files in today's format, since an older description tells where its store was."""
    files = {name: member.file(name) for name in {VOCABULARY, *member.files} - {PHRASES}}
    if (frequencies := member.read_frequencies()) is not None:
        files[NGRAMS] = frequencies_file(frequencies)
    copy = replace(
        member,
        files={name: digest(content) for name, content in sorted(files.items())},
        stores=_seen_from(folder, member, member.stores),
        model_places=_seen_from(folder, member, member.model_places),
    )
    return files | {DESCRIPTION: copy.description(), WEIGHTS: member.weights.content}

"""Binds an extractor to its weights and works out the provenance that identifies its numbers."""

import importlib.util
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from reelcache.cache_schema.container.tables import require_feature_name
from reelcache.cache_schema.provenance import CODE_NOTE, COMMIT_NOTE, Provenance
from reelcache.errors import ReelcacheError, UsageError, import_extra, unknown
from reelcache.extract.corrections import continuing
from reelcache.extract.extractor import Extractor, defines, fingerprinted_options, former_values
from reelcache.extract.inputs import Annotations, InputRequest, MediaInput, Stored
from reelcache.extract.kinds.hf.text import HfText
from reelcache.extract.machine_cache import library_versions
from reelcache.extract.media.read import READERS
from reelcache.extract.registry import Spec, extractor_class, kinds
from reelcache.extract.weights import RANDOM, commit_of, digest_weights, locate_weights
from reelcache.settings import option_names
from reelcache.trust import is_remembered

T = TypeVar("T")


@dataclass(frozen=True)
class BoundExtractor:
    """A named extractor, ready to run."""

    name: str
    extractor: Extractor
    input: InputRequest
    provenance: Provenance
    reads_text: bool = False  # Whether its input is a stored feature of text.
    spec: Spec | None = None  # What binds to the same on a machine that does not see the store.

    @property
    def reads_media(self) -> bool:
        return isinstance(self.input, MediaInput)

    @property
    def batched(self) -> bool:
        """Whether it has a step that runs on the torch device."""
        return defines(self.extractor, "network") or defines(self.extractor, "forward")


def bind_features(specs: Sequence[Spec], *, reader: str, stored: Mapping[str, Provenance]) -> list[BoundExtractor]:
    """Bind every spec, with derived features after those they read. All missing weights are reported at once."""
    if reader not in READERS:
        raise UsageError(unknown("reader", reader, READERS))
    if reader == "decord" and not importlib.util.find_spec(reader):
        import_extra(reader, extra="decord")
    for spec in specs:
        require_feature_name(spec.name)
    specs = [replace(spec, begun=stored.get(spec.name, spec.begun)) for spec in specs]
    extractors = _all_or_every_error(specs, lambda spec: spec.with_folder_as_weights().extractor())
    located = _all_or_every_error(zip(specs, extractors, strict=True), lambda pair: (pair[0], _with_weights(*pair)))
    provenances, features = dict(stored), []
    for spec, extractor in sorted(located, key=lambda pair: isinstance(_input_of(*pair), Stored)):
        features.append(_bind(spec, extractor, reader, provenances))
        provenances[spec.name] = features[-1].provenance
    return features


def spec_of(name: str, provenance: Provenance, weights: str | None) -> Spec:
    """The spec that repeats a stored provenance. Weights that came from a file have to be given again."""
    if provenance.kind == "imported":
        raise ReelcacheError(f"{name!r} was imported, so its extraction cannot be repeated for a new file.")
    if weights is None and provenance.has_random_weights:
        weights = RANDOM
    folder = provenance.notes.get("model_folder")
    if weights is None and folder and Path(folder).expanduser().is_dir():
        weights = folder
    if weights is None and "weights_file" in provenance.notes:
        raise ReelcacheError(
            f"{name!r} was extracted with the weights in {provenance.notes['weights_file']!r}. "
            f"Say where they are with --weights {name}=PATH."
        )
    former = former_values(extractor_class(provenance.kind)[0])
    options = former | provenance.settings | ({"weights": weights} if weights else {})
    return Spec(name, provenance.kind, options, begun=provenance)


def stored_spec(name: str, provenance: Provenance, weights: str | None) -> Spec:
    """As ``spec_of``, for a store that may be a stranger's: a module that this user has never named is not imported."""
    module, colon, _ = provenance.kind.partition(":")
    if colon and f"{module}:" not in kinds() and not is_remembered(module):
        raise ReelcacheError(
            f"{name!r} is computed by {provenance.kind}, which you have not used on this machine. If you trust that "
            f"code, name it once yourself, in `reelcache extract --feature {name}={provenance.kind}`."
        )
    return spec_of(name, provenance, weights)


def _all_or_every_error(inputs: Iterable[Any], make: Callable[[Any], T]) -> list[T]:
    made, errors = [], []
    for one in inputs:
        try:
            made.append(make(one))
        except UsageError:
            raise
        except ReelcacheError as error:
            errors.append(str(error))
    if errors:
        raise ReelcacheError("\n".join(dict.fromkeys(errors)))
    return made


def _with_weights(spec: Spec, extractor: Any) -> Extractor:
    if "weights" not in option_names(type(extractor)) or (extractor.weights is None and extractor.origin() is None):
        return extractor
    return replace(extractor, weights=locate_weights(spec.name, extractor.weights, extractor.origin(), spec.pin))


def _input_of(spec: Spec, extractor: Extractor) -> InputRequest:
    try:
        return extractor.input()
    except ValueError as error:
        raise UsageError(f"{spec.kind}.input(): {error}") from error


def _bind(spec: Spec, extractor: Extractor, reader: str, provenances: Mapping[str, Provenance]) -> BoundExtractor:
    wanted, reads_text = extractor.input(), False
    identity: dict[str, Any] = {"version": extractor.version}
    if isinstance(wanted, Stored):
        identity["inputs"] = {wanted.feature: _input_fingerprint(spec.name, wanted, provenances)}
        reads_text = provenances[wanted.feature].type == "text"
        if isinstance(extractor, HfText) and not reads_text:
            raise UsageError(f"{spec.name}: of={wanted.feature} holds no text. Name a transcript, or captions.")
    elif isinstance(wanted, MediaInput):
        identity |= {"reader": reader, "input": {"type": type(wanted).__name__, **fingerprinted_options(wanted)}}
    elif not isinstance(wanted, Annotations):
        raise UsageError(f"{spec.kind}.input() must return Frames, Windows, Audio, Stored or Annotations.")
    elif not defines(extractor, "prepare") and (defines(extractor, "network") or defines(extractor, "forward")):
        raise UsageError(f"{spec.kind} needs prepare(), to turn an annotation into rows of numbers for its network.")
    settings = fingerprinted_options(extractor)
    shown = dict(spec.options)
    notes: dict[str, Any] = {"versions": dict(library_versions())}
    if spec.model_folder:
        notes |= {"model_folder": spec.model_folder, "weights_file": Path(spec.model_folder).absolute().name}
    if location := settings.pop("weights", None):
        identity["weights"] = digest_weights(location, extractor.origin())
        if "weights" in shown and location != RANDOM:
            notes["weights_file"] = Path(location).name
            del shown["weights"]
        elif spec.takes_revision and not spec.model_folder and (commit := commit_of(location, extractor.origin())):
            notes[COMMIT_NOTE], spec = commit, replace(spec, commit=commit)
            shown.pop("revision", None)
    identity |= extractor.identity()
    provenance = Provenance(
        kind=spec.with_folder_as_weights().kind,
        type=extractor.type,
        settings=_as_json(settings),
        identity=_as_json(identity),
        labels=_as_json(extractor.labels()),
        notes=notes | {"spec": str(replace(spec, options=shown))},
    )
    if spec.begun:
        provenance = continuing(spec.name, spec.begun, provenance)
        if CODE_NOTE in spec.begun.notes and provenance.fingerprint == spec.begun.fingerprint:
            provenance.notes[CODE_NOTE] = spec.begun.notes[CODE_NOTE]
    return BoundExtractor(spec.name, extractor, wanted, provenance, reads_text, spec)


def _input_fingerprint(name: str, wanted: Stored, provenances: Mapping[str, Provenance]) -> str:
    if wanted.feature not in provenances:
        raise ReelcacheError(f"{name} is computed from the feature {wanted.feature!r}. Extract that too.")
    found = provenances[wanted.feature].fingerprint
    if wanted.fingerprint not in (None, found):
        raise ReelcacheError(
            f"{name} was trained on {wanted.feature!r} with fingerprint {wanted.fingerprint}, but this store's is "
            f"{found}. Extract {wanted.feature!r} with the same settings, or train {name} again on this store."
        )
    return found


def _as_json(value: Any) -> Any:
    """Tuples become lists and paths text, as they will be when read back from a store."""
    return json.loads(json.dumps(value, default=str))

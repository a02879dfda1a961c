"""How a feature was made, and the fingerprint of all that changes its numbers."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from reelcache.errors import ReelcacheError
from reelcache.privacy import last_part, without_places

_FINGERPRINTED = ("kind", "type", "settings", "identity", "labels")
_KEPT_FINGERPRINT = "fingerprint"
_LOCAL_NOTES = ("model_folder", "files")
CODE_NOTE = "code"
"""The key of the note by which an edit to a user's extractor is noticed."""
COMMIT_NOTE = "commit"
"""The key of the note that says which ``REPOSITORY@COMMIT`` of the Hugging Face Hub the weights came from."""


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What made a feature. Every part holds JSON values.

    Attributes:
        kind: The extractor, such as ``timm:resnet18.a1_in1k``, or ``imported``.
        type: What the fields mean: ``vectors``, ``maps``, ``scene_graph``, ``concepts``, ``masks`` or another word.
        settings: Every option, defaults included.
        identity: Whatever else changes the numbers: the weights' hash, the reader, the inputs' fingerprints.
        labels: The name lists that label ids index.
        notes: Device, precision, versions and the like, which are not fingerprinted.
    """

    kind: str
    type: str
    settings: dict[str, Any]
    identity: dict[str, Any]
    labels: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        if _KEPT_FINGERPRINT in self.notes:
            return str(self.notes[_KEPT_FINGERPRINT])
        text = json.dumps(self._canonical(), sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def reader(self) -> str | None:
        """The video reader, for a feature that was read from media files."""
        return self.identity.get("reader")

    @property
    def media_input(self) -> dict[str, Any] | None:
        """The ``Frames``, ``Windows`` or ``Audio`` that such a feature asked for."""
        return self.identity.get("input")

    @property
    def derived_from(self) -> dict[str, str]:
        """The names and fingerprints of the features that this one is computed from."""
        return self.identity.get("inputs", {})

    @property
    def from_annotations(self) -> bool:
        """Whether an extractor computed it from the items' captions or categories."""
        return "spec" in self.notes and not (self.reader or self.derived_from)

    @property
    def has_random_weights(self) -> bool:
        return self.identity.get("weights") == "random"

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Provenance":
        return cls(**{part.name: data[part.name] for part in fields(cls) if part.name in data})

    def with_notes_of(self, others: Iterable["Provenance"]) -> "Provenance":
        """Its notes list every device and precision that it or the others name, as parts are made in different runs."""
        provenances, notes = [self, *others], dict(self.notes)
        for key in ("device", "precision"):
            named = {word for one in provenances if key in one.notes for word in str(one.notes[key]).split(", ")}
            if named:
                notes[key] = ", ".join(sorted(named))
        for key in (CODE_NOTE, COMMIT_NOTE):
            if noted := [one.notes[key] for one in provenances if key in one.notes]:
                notes[key] = noted[0]
        return replace(self, notes=notes)

    def for_sharing(self) -> "Provenance":
        """Without this machine's folders and URLs. If that changes a setting, the notes keep the fingerprint."""
        kind, notes = self.kind, {key: value for key, value in self.notes.items() if key not in _LOCAL_NOTES}
        if "model_folder" in self.notes:
            family, _, model = kind.partition(":")
            kind = f"{family}:{last_part(model)}"
        if "spec" in notes:
            head, *options = notes["spec"].split(",")
            if "model_folder" in self.notes:
                head = "".join([*head.rpartition("=")[:2], kind])
            pairs = (option.partition("=") for option in options)
            notes["spec"] = ",".join([head, *(key + sign + without_places(value) for key, sign, value in pairs)])
        settings, identity, notes = without_places([self.settings, self.identity, notes])
        shared = replace(self, kind=kind, settings=settings, identity=identity, notes=notes)
        if shared.fingerprint == self.fingerprint:
            return shared
        return replace(shared, notes=notes | {_KEPT_FINGERPRINT: self.fingerprint})

    def differences(self, other: "Provenance") -> list[str]:
        """One line, ``key: this value -> the other's``, for each fingerprinted value that differs."""
        return list(_differences("", self._canonical(), other._canonical()))

    def require_same(self, other: "Provenance", *, name: str) -> None:
        """Refuse to put ``other``'s results under the name that holds this one's."""
        if self.fingerprint != other.fingerprint:
            lines = "".join(f"\n  {line}" for line in self.differences(other))
            raise ReelcacheError(
                f"The store already holds {name!r} with other settings (stored -> asked for):{lines}\n"
                f"Choose another name, or drop the stored feature with: reelcache remove STORE --feature {name}"
            )

    def _canonical(self) -> dict[str, Any]:
        text = json.dumps({part: getattr(self, part) for part in _FINGERPRINTED})
        return json.loads(text, parse_float=_plain_number)


def _plain_number(text: str) -> float:
    """``fps=5`` and ``fps=5.0`` are one setting."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _differences(key: str, ours: Any, theirs: Any) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for part in sorted(ours.keys() | theirs.keys()):
            yield from _differences(f"{key}.{part}" if key else part, ours.get(part, ...), theirs.get(part, ...))
    elif json.dumps(ours, sort_keys=True, default=str) != json.dumps(theirs, sort_keys=True, default=str):
        yield f"{key}: {_show(ours)} -> {_show(theirs)}"


def _show(value: Any) -> str:
    text = "(not set)" if value is ... else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 100 else text[:97] + "..."

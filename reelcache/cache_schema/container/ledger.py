"""Which items are withdrawn from a store. It is kept as digests, so that it names none of them."""

from collections.abc import Iterable, Mapping

from reelcache.cache_schema.container.tables import id_digest
from reelcache.cache_schema.records import Source
from reelcache.captions.ids import endings_of, id_key

_FOREVER = 2**63 - 1
_RESTORED = "+"
_TRACE = ":"


class Ledger:
    """``rows`` maps each key to a generation.

    The key ``DIGEST`` is the withdrawal of an id, and ``DIGEST+`` its restoration. ``DIGEST:TRACE`` is the digest of
    something else that the item can be told by: a shorter name, or its file's size or content.
    ``void_until`` gives for an id's digest the generation up to which its records do not count.
    """

    def __init__(self, rows: Mapping[str, int]) -> None:
        self.rows = dict(rows)
        self.void_until: dict[str, int] = {}
        for key, withdrawn_at in rows.items():
            if _RESTORED not in key and _TRACE not in key:
                restored_at = rows.get(key + _RESTORED, -1)
                self.void_until[key] = restored_at if restored_at >= withdrawn_at else _FOREVER
        self._withdrawn = {key for key, until in self.void_until.items() if until == _FOREVER}
        self._traces = {key.partition(_TRACE)[2] for key in self.standing_rows() if _TRACE in key}

    @classmethod
    def joined(cls, ledgers: Iterable["Ledger"]) -> "Ledger":
        """An item that is withdrawn from any of the stores is withdrawn from the whole."""
        return cls({key: 1 for ledger in ledgers for key in ledger.standing_rows()})

    def standing_rows(self) -> dict[str, int]:
        """The rows of the items that are still withdrawn, as a new store begins with them."""
        return {key: 1 for key in self.rows if key.partition(_TRACE)[0] in self._withdrawn}

    def is_withdrawn(self, id: str) -> bool:
        return bool(self._withdrawn) and id_digest(id) in self._withdrawn

    def knows_name(self, name: str) -> bool:
        """Whether a name that is no item's means a withdrawn one, with more or fewer folders."""
        if not self._withdrawn:
            return False
        key = id_key(name)
        return _name_trace(key) in self._traces or any(map(self.is_withdrawn, [name, *endings_of(key)]))

    def knows_size(self, size: int) -> bool:
        """Whether a file of this size may be a withdrawn item's, and so is worth hashing."""
        return _size_trace(size) in self._traces

    def knows_file(self, source: Source) -> bool:
        return _content_trace(source) in self._traces

    @property
    def has_traces(self) -> bool:
        return bool(self._traces)


def withdrawal_rows(id: str, aliases: Iterable[str], sources: Iterable[Source], generation: int) -> dict[str, int]:
    """``aliases`` are the item's ids in caption files, and ``sources`` the media files that it was read from."""
    names = {id_key(id), *endings_of(id_key(id)), *map(id_key, aliases)}
    traces = set(map(_name_trace, names))
    for source in sources:
        traces |= {_size_trace(source.size), _content_trace(source)}
    key = id_digest(id)
    return dict.fromkeys([key, *(f"{key}{_TRACE}{trace}" for trace in sorted(traces))], generation)


def restoration_rows(id: str, generation: int) -> dict[str, int]:
    """The id's records up to ``generation`` stay void, and later ones count."""
    return {id_digest(id) + _RESTORED: generation}


def _name_trace(key: str) -> str:
    return id_digest(f"name {key}")


def _size_trace(size: int) -> str:
    return id_digest(f"size {size}")


def _content_trace(source: Source) -> str:
    start, end = (None if at is None else float(at) for at in (source.start_seconds, source.end_seconds))
    return id_digest(f"content {source.content_hash} {start} {end}")

"""Captions in Parquet, as Hugging Face's data sets keep them."""

from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

from reelcache.captions.entries import CaptionFile
from reelcache.captions.layouts import find_roles
from reelcache.captions.reader import RecordReader
from reelcache.captions.tables import require_size
from reelcache.errors import ReelcacheError, import_extra

MAX_VALUES = 50_000_000
FIELD_MARK = b"reelcache_field"
"""In a column's metadata: `export` wrote it from a feature, so its times are not those of captions."""
_MAX_TIMES_BYTES = 200  # For each row.


def read_caption_parquet(name: str, named: Mapping[str, str]) -> CaptionFile:
    arrow, parquet = (import_extra(module, extra="parquet") for module in ("pyarrow", "pyarrow.parquet"))
    try:
        with open(name, "rb") as stream, parquet.ParquetFile(stream) as file:
            return read_parquet_rows(file, name, named)
    except FileNotFoundError:
        raise
    except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise ReelcacheError(f"{name} cannot be read as Parquet ({error}). Download it again.") from None


def read_parquet_rows(file: Any, name: str, named: Mapping[str, str], ids: Sequence[str] | None = None) -> CaptionFile:
    """Only the columns that are in use or may hold times are read. Of embedded media, that is the path.

    ``ids`` has each row's id, in place of any column's.
    """
    arrow, reader = import_extra("pyarrow", extra="parquet"), RecordReader(name, named, what="columns")
    names = stored = tuple(file.schema_arrow.names)
    leaves = {file.schema.column(index).path: index for index in range(file.metadata.num_columns)}
    if "caption" not in reader.roles(names) and (holder := _holder_of_captions(leaves, named)):
        names = tuple(named.get("caption", "caption") if one == holder else one for one in names)
    if ids is not None and "id" not in reader.roles(names):
        names = (*names, "id")
    roles = {role: at for role, at in reader.require_header("its header", names).items() if role != "id" or ids is None}
    others = [index for index in reader.unread(names) if index < len(stored) and not _is_field(file, index)]
    unread = {index: names[index] for index in others if _may_hold_times(file, index, arrow)}
    wanted = set(unread.values()) | {
        f"{stored[index]}.path" if f"{stored[index]}.bytes" in leaves else stored[index] for index in roles.values()
    }
    chunks = [
        file.metadata.row_group(group).column(index)
        for path, index in leaves.items()
        if path in wanted or path.partition(".")[0] in wanted
        for group in range(file.num_row_groups)
    ]
    require_size(name, sum(chunk.total_uncompressed_size for chunk in chunks))
    if sum(chunk.num_values for chunk in chunks) > MAX_VALUES:
        raise ReelcacheError(f"{name} has over {MAX_VALUES:,} values, which is the limit.")
    batches = file.iter_batches(batch_size=1024, columns=sorted(wanted), use_threads=False)
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        values = {role: row[stored[index]] for role, index in roles.items()}
        values["unread"] = [(column, row[column]) for column in unread.values()]
        if ids is not None:
            values["id"] = ids[number - 1]
        elif isinstance(values["id"], dict):
            values["id"] = values["id"].get("path")
        if fields := reader.adapt(f"row {number}", names, values):
            reader.add(f"row {number}", fields["id"], fields)
    return reader.finish()


def _holder_of_captions(leaves: Iterable[str], named: Mapping[str, str]) -> str | None:
    """The one column of records that has them: at any depth if ``--columns`` names their key, and else directly."""
    paths = [leaf.replace(".list.element", "").replace(".list.item", "").split(".") for leaf in leaves]
    depth = None if named.get("caption") else 2
    holders = {path[0] for path in paths if "caption" in find_roles(path[1:depth], named)[1]}
    return holders.pop() if len(holders) == 1 else None


def _is_field(file: Any, index: int) -> bool:
    return FIELD_MARK in (file.schema_arrow.field(index).metadata or {})


def _may_hold_times(file: Any, index: int, arrow: ModuleType) -> bool:
    """Whether a column has numbers, or text or short lists by their size in the file. Media and vectors stay unread."""
    column = file.schema_arrow.field(index)
    if arrow.types.is_integer(column.type) or arrow.types.is_floating(column.type):
        return True
    groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
    chunks = [group.column(leaf) for group in groups for leaf in range(group.num_columns)]
    size = sum(one.total_uncompressed_size for one in chunks if one.path_in_schema.partition(".")[0] == column.name)
    return "binary" not in str(column.type) and size <= _MAX_TIMES_BYTES * (file.metadata.num_rows + len(groups))

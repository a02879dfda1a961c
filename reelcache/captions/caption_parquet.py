"""Captions in Parquet, as Hugging Face's data sets keep them."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from reelcache.captions.entries import CaptionFile
from reelcache.captions.reader import RecordReader
from reelcache.captions.tables import require_size
from reelcache.errors import ReelcacheError, import_extra

MAX_VALUES = 50_000_000
_MAX_TIMES_BYTES = 200  # For each row.


def read_caption_parquet(name: str, named: Mapping[str, str]) -> CaptionFile:
    """Only the columns that are in use or may hold times are read. Of embedded media, that is the path."""
    arrow, parquet = (import_extra(module, extra="parquet") for module in ("pyarrow", "pyarrow.parquet"))
    reader = RecordReader(name, named, what="columns")
    try:
        with open(name, "rb") as stream, parquet.ParquetFile(stream) as file:
            names = tuple(file.schema_arrow.names)
            roles = reader.require_header("its header", names)
            leaves = {file.schema.column(index).path: index for index in range(file.metadata.num_columns)}
            unread = {index: names[index] for index in reader.unread(names) if _may_hold_times(file, index, arrow)}
            wanted = set(unread.values()) | {
                f"{names[index]}.path" if f"{names[index]}.bytes" in leaves else names[index]
                for index in roles.values()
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
                values = {role: row[names[index]] for role, index in roles.items()}
                values["unread"] = [(column, row[column]) for column in unread.values()]
                if isinstance(values["id"], dict):
                    values["id"] = values["id"].get("path")
                if fields := reader.adapt(f"row {number}", names, values):
                    reader.add(f"row {number}", fields["id"], fields)
    except FileNotFoundError:
        raise
    except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise ReelcacheError(f"{name} cannot be read as Parquet ({error}). Download it again.") from None
    return reader.finish()


def _may_hold_times(file: Any, index: int, arrow: ModuleType) -> bool:
    """Whether a column has numbers, or text or short lists by their size in the file. Media and vectors stay unread."""
    column = file.schema_arrow.field(index)
    if arrow.types.is_integer(column.type) or arrow.types.is_floating(column.type):
        return True
    groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
    chunks = [group.column(leaf) for group in groups for leaf in range(group.num_columns)]
    size = sum(one.total_uncompressed_size for one in chunks if one.path_in_schema.partition(".")[0] == column.name)
    return "binary" not in str(column.type) and size <= _MAX_TIMES_BYTES * (file.metadata.num_rows + len(groups))

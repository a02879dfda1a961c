"""Tells from a store's location how its files are read and written."""

import os
from typing import TYPE_CHECKING, cast

from reelcache.cache_schema.container.files import Files, LocalFiles
from reelcache.cache_schema.container.folder import DiskFolder, Folder
from reelcache.cache_schema.container.segments import Format
from reelcache.errors import ReelcacheError, UsageError
from reelcache.privacy import without_secrets
from reelcache.remote.buckets import is_bucket

if TYPE_CHECKING:
    from reelcache.cache_schema.container.remote import RemoteFiles


def files_at(location: str) -> tuple[Files, str]:
    """What reads the store, and the path that it knows the store by."""
    if "://" not in location:
        return LocalFiles(), os.path.abspath(os.path.expanduser(location))
    if is_bucket(location) and (without_secrets(location) != location or "?" in location):
        plain = without_secrets(location).partition("?")[0]
        raise UsageError(
            f"Give the store as {plain}, with no password or query. Credentials come from the environment."
        )
    from reelcache.cache_schema.container.remote import RemoteFiles

    return RemoteFiles(location), location.partition("?")[0].rstrip("/")


def can_hold_writers(location: str) -> bool:
    return "://" not in location or is_bucket(location)


def folder_at(files: Files, root: str, format: Format) -> Folder:
    """What writes a live store, given what ``files_at`` gave."""
    if "://" not in root:
        return DiskFolder(root)
    if not is_bucket(root):
        raise ReelcacheError(
            f"Cannot write to {without_secrets(root)}. A live store is in a local folder or a bucket, and "
            "`reelcache unpack` makes a local one of a store at any URL."
        )
    if format != "hdf5":
        raise ReelcacheError(
            f"Cannot write to {root} as {format}. A live store in a bucket is HDF5, with one object for a segment. "
            "Leave the format out, or convert the store with `reelcache unpack --format hdf5` and upload that."
        )
    from reelcache.cache_schema.container.bucket import BucketFolder

    return BucketFolder(cast("RemoteFiles", files), root)

"""The kinds of object storage, which fsspec reaches through a package for each."""

from reelcache.errors import import_extra

PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}


def is_bucket(location: str) -> bool:
    protocol, is_url, _ = location.partition("://")
    return bool(is_url) and protocol in PACKAGES


def require_package(protocol: str) -> None:
    import_extra(PACKAGES[protocol], extra=protocol)

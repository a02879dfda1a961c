"""The one loader of a pretrained model's parts. No code that comes with a model runs."""

import os
from typing import Any

from reelcache.errors import ReelcacheError, import_extra, login_advice
from reelcache.quiet import quietly

_CAUSE_CHARACTERS = 300


def hub_commit(name: str, revision: str | None) -> str | None:
    """The commit that a revision of a model on the Hub stands for, or ``None`` if it cannot be had."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config, str):
        try:
            config = hf_hub_download(name, "config.json", revision=revision)
        except Exception:  # The hub client raises its own errors, httpx's and OSError.
            return None
    return os.path.basename(os.path.dirname(config))


def load_part(loader: str, location: str | os.PathLike[str], *, refusal: str, **options: Any) -> Any:
    """What the class ``loader`` of transformers, such as ``AutoTokenizer``, reads from a folder or a name on the Hub.

    Whatever transformers raises becomes a one-line ``ReelcacheError`` that begins with ``refusal``.
    """
    transformers = import_extra("transformers", extra="hf")
    try:
        with quietly():
            cls = getattr(transformers, loader)
            return cls.from_pretrained(os.path.expanduser(location), trust_remote_code=False, **options)
    except Exception as error:
        cause = " ".join(str(error).split())[:_CAUSE_CHARACTERS]
        raise ReelcacheError(f"{refusal}: {type(error).__name__}: {cause}{login_advice(error)}") from error


def load_network(
    loader: str, location: str | os.PathLike[str], *, refusal: str, **options: Any
) -> tuple[Any, list[str]]:
    """The network in float32, and the sorted names of the weights that its files lack.

    transformers fills those with random numbers, so the caller must refuse any that it uses.
    """
    import torch

    # With use_kernels, transformers would fetch code for the GPU from the Hub.
    network, report = load_part(
        loader, location, refusal=refusal, dtype=torch.float32, output_loading_info=True, use_kernels=False, **options
    )
    return network, sorted(report["missing_keys"])

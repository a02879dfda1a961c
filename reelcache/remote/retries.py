"""Which faults of the network may pass, and how long they are waited out."""

import logging
import re
from collections.abc import Callable, Mapping

import aiohttp
import tenacity

logger = logging.getLogger(__name__)

_ATTEMPTS = 6
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30
_LONGEST_QUOTA_SECONDS = 300  # The window in which the Hugging Face Hub counts requests.


class StatusError(Exception):
    """A server's refusal of a request that was not made through aiohttp, in the form of aiohttp's own."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"the server answers {status}")
        self.status, self.headers = status, headers


def status_of(error: BaseException) -> int | None:
    """The status with which a server has refused. s3fs keeps it in the error behind its own."""
    if isinstance(error, aiohttp.ClientResponseError | StatusError):
        return error.status
    answer = getattr(error.__cause__, "response", None)
    return answer.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(answer, dict) else None


def may_pass(error: BaseException) -> bool:
    """s3fs waits out a lost connection by itself, and its errors for that are not among these."""
    if status := status_of(error):
        return status in (408, 429, 500, 502, 503, 504)
    lost = isinstance(
        error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | ConnectionError | TimeoutError
    )
    return lost and not isinstance(error, aiohttp.ClientSSLError)


def _pause_seconds(state: tenacity.RetryCallState) -> float:
    """As long as the server asks for, up to a bound, or else twice as long each time."""
    error = state.outcome.exception() if state.outcome else None
    headers = getattr(error, "headers", None) or {}
    if spent := re.search(r";\s*r=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")):
        seconds = min(int(spent[1]), _LONGEST_QUOTA_SECONDS) + _FIRST_PAUSE_SECONDS
        logger.warning("The server's quota of requests is spent. Waiting %d seconds for the next.", seconds)
        return seconds
    if (asked := headers.get("Retry-After", "")).isdigit():
        return min(int(asked), _LONGEST_PAUSE_SECONDS)
    return tenacity.wait_exponential(multiplier=_FIRST_PAUSE_SECONDS)(state)


def retrying(when: Callable[[BaseException], bool] = may_pass) -> tenacity.Retrying:
    """Calls a function until it raises nothing that ``when`` accepts. The last attempt's error is raised as it is."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(when),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=_pause_seconds,
        reraise=True,
    )

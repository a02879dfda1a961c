"""Works out from a survey which packets must be decoded to get the frames on show at some ticks."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reelcache.extract.media.packets.survey import Survey
from reelcache.extract.media.packets.track import REORDER_FRAMES

# Tests show that these codecs, begun at a keyframe, give the frames of a full decode.
_ENTERABLE = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "mpeg2video", "mpeg1video", "mjpeg", "prores")
# These formats store when a reordered frame is shown. In AVI, FFmpeg guesses, and FLV loses frames unnoticed.
_WITH_DISPLAY_TIMES = ("mov", "matroska", "mpegts")


@dataclass(frozen=True)
class SparsePlan:
    """Packets are named by their ticks. They are decoded in *runs*, each from one of ``entries`` to one of ``exits``.

    ``wanted`` rises. ``passed`` are the runs' other packets, which matter only if another frame refers to them.
    """

    wanted: list[int]
    passed: set[int]
    entries: set[int]
    exits: set[int]
    reordered: bool


def plan_sparse(survey: Survey, container_format: str, due_ticks: Iterable[int], *, lanes: int) -> list[SparsePlan]:
    """A plan for each of up to ``lanes`` codecs, which take turns at the keyframes.

    There is none for a stream that cannot be entered safely, or has lost data near a due tick.
    """
    ticks, due = np.array(survey.ticks), np.fromiter(due_ticks, np.int64)
    reordered = bool((np.diff(ticks) < 0).any())
    # The first packet is where a full decode begins too, so it is an entry for any frame.
    keyframes = np.setdiff1d(survey.keyframes, [0, *survey.hidden]).astype(np.int64)
    if (
        not _times_identify_frames(survey, container_format, reordered=reordered)
        or (ticks[keyframes] < np.maximum.accumulate(ticks)[keyframes]).any()
        or _reached_by_hole(survey, due)
    ):
        return []
    shown = np.delete(np.arange(len(ticks)), survey.hidden)
    shown = shown[np.argsort(ticks[shown])]
    wanted = shown[np.unique((np.searchsorted(ticks[shown], due, side="right") - 1).clip(0))]
    # By time and not by position: in an open GOP, the frames shown just before a keyframe are stored after it.
    starts = np.append(0, keyframes)[np.searchsorted(ticks[keyframes], ticks[wanted], side="right")]
    stops = wanted + 1
    if not reordered:
        # H.264 need not announce B-frames. One that follows would show that the wanted frame's time is not its own.
        stops += (stops < len(ticks)) & ~np.isin(stops, keyframes)
    turns = np.unique(starts, return_inverse=True)[1] % lanes
    shares = (turns == lane for lane in range(turns.max() + 1))
    return [_join_runs(ticks, wanted[share], starts[share], stops[share], reordered=reordered) for share in shares]


def _join_runs(
    ticks: np.ndarray, wanted: np.ndarray, starts: np.ndarray, stops: np.ndarray, *, reordered: bool
) -> SparsePlan:
    """Each wanted position needs those from its start to just before its stop. Stretches that touch become one run."""
    steps = np.bincount(starts, minlength=len(ticks) + 1) - np.bincount(stops, minlength=len(ticks) + 1)
    inside = np.cumsum(steps) > 0
    edges = np.diff(inside.astype(np.int8), prepend=0)
    return SparsePlan(
        wanted=ticks[wanted].tolist(),
        passed=set(np.setdiff1d(ticks[inside[:-1]], ticks[wanted]).tolist()),
        entries=set(ticks[np.flatnonzero(edges > 0)].tolist()) - {ticks[0]},
        exits=set(ticks[np.flatnonzero(edges < 0) - 1].tolist()),
        reordered=reordered,
    )


def _times_identify_frames(survey: Survey, container_format: str, *, reordered: bool) -> bool:
    codec = survey.track.stream.codec_context
    if codec.codec.canonical_name not in _ENTERABLE or survey.damage or survey.reconfigured:
        return False
    if survey.track.has_separate_alpha or len(set(survey.ticks)) < len(survey.ticks):
        return False
    if reordered:
        return container_format in _WITH_DISPLAY_TIMES and not survey.track.lacks_times
    return not codec.has_b_frames  # Else the times are those of decoding.


def _reached_by_hole(survey: Survey, due: np.ndarray) -> bool:
    """Lost packets spoil the frames up to the next keyframe, and may have been shown a little before the hole."""
    for hole in survey.track.holes:
        healed = min((survey.ticks[at] for at in survey.keyframes if survey.ticks[at] > hole), default=None)
        if healed is None or ((due >= hole - REORDER_FRAMES * survey.track.period) & (due < healed)).any():
            return True
    return False

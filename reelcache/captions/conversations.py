"""Conversations about a video, as LLaVA and the chat APIs keep them. Only the model's answers are captions."""

from collections.abc import Mapping
from typing import Any

CONVERSATION_KEYS = ("conversations", "conversation", "messages")
# A conversation's own id numbers the conversation, so the name of its media comes first.
MEDIA_KEYS = ("video", "videos", "videopath", "image", "images", "imagepath", "audio")

_ANSWERERS = ("gpt", "assistant", "model", "bot")
_OTHER_SPEAKERS = ("human", "user", "system", "developer", "tool", "function", "function_call", "observation")


def answers_in(record: Mapping[str, Any]) -> list[Any] | None:
    """The answer of one turn as a list, which is empty for a prompt. A record that is not a turn gives ``None``."""
    speaker = str(next((record[key] for key in ("from", "role", "speaker") if key in record), "")).strip().lower()
    key = next((key for key in ("value", "content", "text") if key in record), None)
    if key is None or speaker not in (*_ANSWERERS, *_OTHER_SPEAKERS):
        return None
    if speaker in _OTHER_SPEAKERS:
        return []
    said = record[key]
    if isinstance(said, list) and all(isinstance(part, dict) for part in said):
        return [" ".join(str(part["text"]) for part in said if part.get("text"))]
    return [said]

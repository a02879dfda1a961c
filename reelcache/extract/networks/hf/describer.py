"""A vision-language model that answers one prompt about each clip."""

import copy
import logging
import threading
from itertools import chain
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from reelcache.errors import ReelcacheError

logger = logging.getLogger(__name__)

NO_TOKEN = -1
_USUAL_SIDE = 224
# The size of a batch moves a logit in float32 by far less than this.
_CLEAR_LEAD = 2e-3


class Chat:
    """Puts clips and the prompt into the model's own chat format: as videos if it knows those, or else as images."""

    def __init__(self, processor: Any, prompt: str) -> None:
        self._processor, self._prompt = processor, prompt
        self._lock = threading.Lock()  # A tokenizer serves one thread at a time.
        if not getattr(processor, "chat_template", None):
            raise ReelcacheError("it has no chat template, so it cannot be shown several frames. Name a chat model.")
        self._options = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
        bare = self._rendered()
        self._takes_video = hasattr(processor, "video_processor") and self._rendered("video") != bare
        if not self._takes_video and len({bare, self._rendered("image"), self._rendered("image", "image")}) < 3:
            raise ReelcacheError("its chat template has no place for several frames. Name a model that reads video.")
        if bare.rstrip().endswith("<think>"):
            raise ReelcacheError("it reasons before each answer. Name its instruct version.")

    def inputs(self, clips: Tensor) -> Any:
        """For uint8 clips (N, T, 3, H, W). All have one shape and one prompt, so none is padded."""
        count, options = clips.shape[1], {}
        if self._takes_video:
            shown = [[{"type": "video", "video": clip}] for clip in clips]
            # The frames are called a second apart, so the words depend on the pictures alone.
            timing = {"total_num_frames": count, "fps": 1, "duration": count, "frames_indices": list(range(count))}
            options = {"do_sample_frames": False, "video_metadata": [dict(timing) for _ in clips]}
        else:
            frames = clips.movedim(2, -1).numpy()
            shown = [[{"type": "image", "image": Image.fromarray(frame)} for frame in clip] for clip in frames]
        with self._lock:
            return self._apply(shown, tokenize=True, return_dict=True, return_tensors="pt", processor_kwargs=options)

    def _rendered(self, *types: str) -> str:
        return self._apply([[{"type": type} for type in types]])[0]

    def _apply(self, shown: list[list[dict[str, Any]]], **options: Any) -> Any:
        chats = [[{"role": "user", "content": [*media, {"type": "text", "text": self._prompt}]}] for media in shown]
        return self._processor.apply_chat_template(chats, add_generation_prompt=True, **self._options, **options)


class DescriberNetwork(nn.Module):
    """Maps uint8 clips (N, 3, T, H, W) to the greedy answer to each.

    ``tokens`` (N, max_tokens) is padded with ``NO_TOKEN``, and ``ended`` (N,) says whether the model had finished.
    ``seen`` (N,) is false where the model's processor refuses the size of the frames.
    """

    ends: Tensor

    def __init__(self, model: Any, chat: Chat, *, frames: int, max_tokens: int) -> None:
        super().__init__()
        self.model, self._chat, self._max_tokens = model, chat, max_tokens
        if (ends := model.generation_config.eos_token_id) is None:
            raise ReelcacheError("its generation_config.json names no token that ends an answer.")
        self.register_buffer("ends", torch.tensor(ends).flatten())
        self._of_thread = threading.local()
        usual = chat.inputs(torch.zeros((1, frames, 3, _USUAL_SIDE, _USUAL_SIDE), dtype=torch.uint8))
        needed = usual["input_ids"].shape[1] + max_tokens
        if needed > (limit := getattr(model.config.get_text_config(), "max_position_embeddings", None) or needed):
            raise ReelcacheError(f"it reads at most {limit:,} tokens, not {needed:,}. Lower frames= or max_tokens=.")

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        clips = clips.cpu().transpose(1, 2).contiguous()
        try:
            inputs = self._chat.inputs(clips)
        except ValueError as error:  # It took frames of the usual size, so other videos can go on.
            logger.warning("The model refuses frames of %d×%d: %s", clips.shape[-1], clips.shape[-2], error)
            no = self.ends.new_zeros(len(clips), dtype=torch.bool)
            return {"tokens": self.ends.new_full((len(clips), self._max_tokens), NO_TOKEN), "ended": no, "seen": no}
        answers, least_leads = self._answers(inputs)
        if len(clips) > 1:
            # Where rounding could have chosen a token, the clip is described again by itself.
            for row in (least_leads < _CLEAR_LEAD).nonzero().flatten().tolist():
                for key, values in self._answers(self._chat.inputs(clips[row : row + 1]))[0].items():
                    answers[key][row] = values[0]
        return answers | {"seen": torch.ones_like(answers["ended"])}

    def _answers(self, inputs: Any) -> tuple[dict[str, Tensor], Tensor]:
        """Also the least by which a token of each answer led the next likeliest."""
        model, leads = self._own_model(), []

        def note_lead(_: Tensor, scores: Tensor) -> Tensor:
            best = scores.topk(2).values
            leads.append(best[:, 0] - best[:, 1])
            return scores

        sequences = model.generate(
            **inputs.to(self.ends.device),
            logits_processor=[note_lead],
            max_new_tokens=self._max_tokens,
            do_sample=False,
            num_beams=1,
            forced_eos_token_id=None,  # It would pass off an answer that was cut short as finished.
            return_dict_in_generate=False,
            disable_compile=True,
        )
        written = sequences[:, -len(leads) :]
        is_end = (written[..., None] == self.ends).any(dim=-1).long()
        ends_so_far = is_end.cumsum(dim=1)
        tokens = written.masked_fill(ends_so_far > 0, NO_TOKEN)
        answers = {
            "tokens": nn.functional.pad(tokens, (0, self._max_tokens - len(leads)), value=NO_TOKEN),
            "ended": ends_so_far[:, -1] > 0,
        }
        return answers, torch.stack(leads, dim=1).masked_fill(ends_so_far > is_end, torch.inf).amin(dim=1)

    def _own_model(self) -> Any:
        """Models such as Qwen's keep state as they write, so each thread has a copy that shares the weights."""
        if not hasattr(self._of_thread, "model"):
            shared = {id(tensor): tensor for tensor in chain(self.model.parameters(), self.model.buffers())}
            self._of_thread.model = copy.deepcopy(self.model, shared)
        return self._of_thread.model

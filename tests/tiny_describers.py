"""Tiny seeded vision-language models, saved as usual, and what transformers' own pipeline makes them say."""

import torch
import transformers as tf
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["a", "red", "blue", "cat", "dog", "runs", "sits", "here", "fast", "and", "the", "bird"]
MARKS = {
    "image_token": "<image>",
    "video_token": "<video>",
    "fake_image_token": "<around>",
    "global_image_token": "<global>",
    "boi_token": "<boi>",
    "eoi_token": "<eoi>",
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
}
TOKENS = ["<pad>", "<end>", "<unk>", *MARKS.values(), *WORDS]
ID = {token: number for number, token in enumerate(TOKENS)}
BLOCKS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = BLOCKS | {"vocab_size": len(TOKENS), "num_key_value_heads": 2, "head_dim": 16}
TEXT |= {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
VIT = BLOCKS | {"image_size": 32, "patch_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}


def _template(**marks):
    places = "".join(f"{{% if part.type == '{kind}' %}}{mark} {{% endif %}}" for kind, mark in marks.items())
    return "{% for part in messages[0].content %}" + places + "{{ part.text }}{% endfor %} here"


def _smolvlm(tokenizer):
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}}
    videos = tf.SmolVLMVideoProcessor(**sizes, num_frames=64, fps=1)
    processor = tf.SmolVLMProcessor(
        tf.SmolVLMImageProcessor(**sizes), tokenizer, videos, image_seq_len=4, chat_template=_template(image="<image>")
    )
    return processor, tf.SmolVLMConfig(
        vision_config=VIT, text_config=TEXT | {"model_type": "llama"}, image_token_id=ID["<image>"], pad_token_id=0
    )


def _qwen(tokenizer):
    sizes = {"patch_size": 8, "size": {"shortest_edge": 256, "longest_edge": 4096}}
    template = _template(image="<image>", video="<|vision_start|><video><|vision_end|>")
    processor = tf.Qwen3VLProcessor(
        tf.Qwen2VLImageProcessor(**sizes), tokenizer, tf.Qwen3VLVideoProcessor(**sizes), chat_template=template
    )
    tower = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    return processor, tf.Qwen3VLConfig(
        vision_config=tower | {"patch_size": 8, "num_position_embeddings": 16, "deepstack_visual_indexes": [0]},
        text_config=TEXT | {"rope_parameters": rope},
        **{f"{name}_token_id": ID[MARKS[f"{name}_token"]] for name in ("image", "video", "vision_start", "vision_end")},
    )


def _gemma(tokenizer):
    processor = tf.Gemma3Processor(
        tf.Gemma3ImageProcessor(**SQUARE), tokenizer, chat_template=_template(image="<boi>"), image_seq_length=4
    )
    marks = {f"{name}_token_index": ID[f"<{name}>"] for name in ("image", "boi", "eoi")}
    return processor, tf.Gemma3Config(
        vision_config=VIT, text_config=TEXT, mm_tokens_per_image=4, tie_word_embeddings=False, **marks
    )


def _llava(tokenizer, template=_template(image="<image>")):  # noqa: B008
    images = tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE["size"])
    processor = tf.LlavaProcessor(
        images, tokenizer, 8, "default", chat_template=template, num_additional_image_tokens=1
    )
    return processor, tf.LlavaConfig(
        vision_config=VIT | {"model_type": "clip_vision_model"},
        text_config=TEXT | {"model_type": "llama"},
        image_token_index=ID["<image>"],
        vision_feature_layer=-1,
    )


# Each family's builder, and whether it is shown a video rather than images.
FAMILIES = {"smolvlm": (_smolvlm, True), "qwen3_vl": (_qwen, True), "gemma3": (_gemma, False), "llava": (_llava, False)}


def save_describer(folder, family, **options):
    pieces = Tokenizer(models.WordLevel(ID, unk_token="<unk>"))
    pieces.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=pieces, pad_token="<pad>", eos_token="<end>", unk_token="<unk>", extra_special_tokens=MARKS
    )
    processor, config = FAMILIES[family][0](tokenizer, **options)
    torch.manual_seed(0)
    model = tf.AutoModelForImageTextToText.from_config(config)
    for weight in model.parameters():
        if weight.dim() > 1:  # Large weights make the words depend on the pictures.
            torch.nn.init.normal_(weight, std=3 / weight[0].numel() ** 0.5)
    model.generation_config = tf.GenerationConfig(
        pad_token_id=0,
        eos_token_id=1,
        min_new_tokens=3,
        repetition_penalty=1.5,
        suppress_tokens=[0, *range(2, ID["a"])],
        exponential_decay_length_penalty=(4, 1.5),  # So that each answer ends, and not all at once.
    )
    processor.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def said_by_pipeline(pipeline, frames, prompt, *, as_video=True):
    """For uint8 frames (T, H, W, 3)."""
    count, options = len(frames), {}
    shown = [{"type": "image", "image": Image.fromarray(frame)} for frame in frames]
    if as_video:
        shown = [{"type": "video", "video": frames}]
        timing = {"total_num_frames": count, "fps": 1, "duration": count, "frames_indices": list(range(count))}
        options = {"do_sample_frames": False, "video_metadata": [timing]}
    chat = [{"role": "user", "content": [*shown, {"type": "text", "text": prompt}]}]
    greedy = {"do_sample": False, "max_new_tokens": 128}
    (answer,) = pipeline(text=chat, return_full_text=False, processor_kwargs=options, generate_kwargs=greedy)
    return answer["generated_text"].strip()

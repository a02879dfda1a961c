"""Tiny seeded models of transformers' families, saved as usual, and what that library makes of an input."""

import json
import string

import numpy as np
import torch
import transformers as tf

SIDE, FRAMES = 64, 4
BLOCKS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT = BLOCKS | {"image_size": SIDE, "patch_size": 16}
WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *string.ascii_lowercase,
    *(f"##{c}" for c in string.ascii_lowercase),
]
TEXT = BLOCKS | {"vocab_size": len(WORDS), "max_position_embeddings": 64, "pad_token_id": 0}
TEXT_SIDE = TEXT | {"bos_token_id": 2, "eos_token_id": 3}
WAVES = BLOCKS | {"conv_dim": (16,) * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
SWIN = {"image_size": SIDE, "embed_dim": 16, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}
SQUASH = {"size": {"height": SIDE, "width": SIDE}}
CROP = {"size": {"shortest_edge": 72}, "crop_size": {"height": SIDE, "width": SIDE}}
SHORT = {"size": {"shortest_edge": SIDE}}
TOWERS = {"vision_config": VIT, "text_config": TEXT_SIDE}
CLAP_SOUND = {"patch_embeds_hidden_size": 8, "hidden_size": 64, "depths": [1] * 4, "num_attention_heads": [1] * 4}
WHISPER = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 2, "decoder_layers": 1}

# The kind of input -> the model type -> its configuration, its processor, and that processor's settings.
FAMILIES = {
    "image": {
        "vit": (VIT, "ViTImageProcessor", SQUASH),
        "deit": (VIT, "DeiTImageProcessor", {"size": {"height": 72, "width": 72}, "crop_size": CROP["crop_size"]}),
        "beit": (VIT, "BeitImageProcessor", SQUASH | {"do_center_crop": False}),
        "vit_mae": (VIT, "ViTImageProcessor", SQUASH),
        "vit_msn": (VIT, "ViTImageProcessor", SQUASH),
        "ijepa": (VIT, "ViTImageProcessor", SQUASH),
        "dinov2": (VIT, "BitImageProcessor", CROP),
        "dinov2_with_registers": (VIT, "BitImageProcessor", CROP),
        "dinov3_vit": (VIT | {"num_register_tokens": 4}, "DINOv3ViTImageProcessor", SQUASH),
        "clip": (TOWERS | {"projection_dim": 24}, "CLIPImageProcessor", CROP),
        "siglip": (TOWERS, "SiglipImageProcessor", SQUASH),
        "siglip2": ({"vision_config": BLOCKS, "text_config": TEXT_SIDE}, "Siglip2ImageProcessor", {}),
        "chinese_clip": (TOWERS, "ChineseCLIPImageProcessor", CROP),
        "metaclip_2": (TOWERS, "CLIPImageProcessor", CROP),
        "swin": (SWIN, "ViTImageProcessor", SQUASH),
        "swinv2": (SWIN, "ViTImageProcessor", SQUASH),
        "hiera": ({"embed_dim": 8, "depths": [1, 1, 2, 1], "image_size": [SIDE, SIDE]}, "BitImageProcessor", CROP),
        "levit": ({"image_size": SIDE, "depths": [1, 1, 1]}, "LevitImageProcessor", CROP | SHORT),
        "resnet": (STAGES | {"embedding_size": 8}, "ConvNextImageProcessor", SHORT),
        "convnext": (STAGES, "ConvNextImageProcessor", SHORT),
        "convnextv2": (STAGES, "ConvNextImageProcessor", SHORT),
        "poolformer": (STAGES, "PoolFormerImageProcessor", CROP | SHORT),
        "segformer": (STAGES | {"num_attention_heads": [1] * 4}, "SegformerImageProcessor", SQUASH),
        "mobilevit": ({"image_size": SIDE, "hidden_sizes": [16, 24, 32]}, "MobileViTImageProcessor", CROP),
        "efficientnet": (
            {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320},
            "EfficientNetImageProcessor",
            SQUASH,
        ),
    },
    "video": {
        "videomae": (VIT | {"num_frames": FRAMES}, "VideoMAEImageProcessor", CROP),
        "timesformer": (VIT | {"num_frames": FRAMES}, "TimesformerVideoProcessor", CROP),
        "vivit": (BLOCKS | {"image_size": SIDE, "num_frames": FRAMES}, "VivitImageProcessor", CROP),
        "vjepa2": (
            {"hidden_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2, "pred_num_hidden_layers": 1}
            | {"crop_size": SIDE, "frames_per_clip": FRAMES},
            "VJEPA2VideoProcessor",
            {"crop_size": SIDE},
        ),
        "xclip": (
            {"text_config": TEXT_SIDE, "projection_dim": 32, "prompt_layers": 1}
            | {"vision_config": VIT | {"num_frames": FRAMES, "mit_hidden_size": 32, "mit_intermediate_size": 32}},
            "VideoMAEImageProcessor",
            CROP,
        ),
    },
    "sound": {
        "wav2vec2": (WAVES, "Wav2Vec2FeatureExtractor", {}),
        "hubert": (WAVES, "Wav2Vec2FeatureExtractor", {}),
        "wavlm": (WAVES, "Wav2Vec2FeatureExtractor", {"return_attention_mask": True}),
        "data2vec-audio": (WAVES, "Wav2Vec2FeatureExtractor", {}),
        "wav2vec2-conformer": (WAVES, "Wav2Vec2FeatureExtractor", {}),
        "wav2vec2-bert": (BLOCKS, "SeamlessM4TFeatureExtractor", {}),
        "whisper": (
            WHISPER | {"encoder_attention_heads": 2, "decoder_attention_heads": 2},
            "WhisperFeatureExtractor",
            {},
        ),
        "audio-spectrogram-transformer": (BLOCKS | {"max_length": 300}, "ASTFeatureExtractor", {"max_length": 300}),
        "clap": (
            {"audio_config": CLAP_SOUND, "text_config": TEXT},
            "ClapFeatureExtractor",
            {"truncation": "rand_trunc"},
        ),
    },
    "text": {
        "bert": (TEXT, None, {}),
        "roberta": (TEXT, None, {}),
        "xlm-roberta": (TEXT, None, {}),
        "mpnet": (TEXT, None, {}),
        "deberta-v2": (TEXT, None, {}),
        "modernbert": (TEXT_SIDE | {"cls_token_id": 2, "sep_token_id": 3}, None, {}),
        "distilbert": ({"vocab_size": len(WORDS), "dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 32}, None, {}),
        "t5": ({"vocab_size": len(WORDS), "d_model": 32, "d_ff": 32, "num_layers": 2, "num_heads": 2}, None, {}),
        "qwen3": (TEXT | {"num_key_value_heads": 1, "head_dim": 16}, None, {}),
    },
}
KIND_OF = {family: kind for kind, families in FAMILIES.items() for family in families}


@torch.no_grad()
def stirred(model):
    """Fresh models have layers that start at 0 or 1, where a weight that is not loaded would go unnoticed."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) and layer.affine and layer.weight.abs().max() < 0.2:
            layer.weight.fill_(1)  # Some families draw these near 0, and then no input reaches the output.
    for parameter in model.parameters():
        spread = 0.1 if parameter.dim() < 2 else 0.5 * parameter[0].numel() ** -0.5
        parameter += spread * torch.randn_like(parameter)
    return model.eval()


def save_tiny(family, folder, *, config=(), processor=(), **saving):
    """Give the model, its processor and its tokenizer, after saving them in the folder."""
    settings, processor_class, processor_settings = FAMILIES[KIND_OF[family]][family]
    torch.manual_seed(0)
    settings = json.loads(json.dumps(settings | dict(config)))  # Configurations change the dicts that they are given.
    model = stirred(tf.AutoModel.from_config(tf.AutoConfig.for_model(family, **settings)))
    if family in ("mobilevit", "efficientnet"):  # With fresh batch norms, their input fades to nothing on the way.
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = 1.0
        model(torch.rand(8, 3, 4, 4).repeat_interleave(SIDE // 4, 2).repeat_interleave(SIDE // 4, 3) * 8 - 4)
        model.eval()
    model.save_pretrained(folder, **saving)
    own = processor_class and getattr(tf, processor_class)(**processor_settings | dict(processor))
    tokenizer = tf.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)}, model_max_length=60)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    for part in filter(None, (own, tokenizer)):
        part.save_pretrained(folder)
    return model, own, tokenizer


def _mean_of_patches(hidden, patches):
    return hidden.mean(dim=(2, 3)) if hidden.dim() == 4 else hidden[:, -patches:].mean(dim=1)


@torch.no_grad()
def of_image(model, processor, image, pool, layer=None):
    inputs, family = processor(image, return_tensors="pt"), model.config.model_type
    if pool == "joint":
        return model.get_image_features(**inputs).pooler_output
    if family == "vit_mae":
        model.config.mask_ratio = 0.0
    outputs = getattr(model, "vision_model", model)(**inputs, output_hidden_states=True)
    hidden = outputs.last_hidden_state if layer is None else outputs.hidden_states[layer]
    if pool == "model" and getattr(outputs, "pooler_output", None) is not None:
        return outputs.pooler_output.flatten(1)
    if pool == "model" and family in ("vit_mae", "vit_msn"):
        return hidden[:, 0]
    return _mean_of_patches(hidden, int(hidden.shape[1] ** 0.5) ** 2)


@torch.no_grad()
def of_video(model, processor, frames, pool, layer=None):
    (pixels,), family = processor([list(frames)], return_tensors="pt").values(), model.config.model_type
    outputs = (model.get_video_features if family == "xclip" else model)(pixels, output_hidden_states=True)
    hidden = outputs.last_hidden_state if layer is None else outputs.hidden_states[layer]
    if pool != "mean" and family in ("xclip", "vivit"):
        return outputs.pooler_output
    if pool != "mean" and family == "timesformer":
        return hidden[:, 0]
    return hidden[:, family in ("xclip", "vivit", "timesformer") :].mean(dim=(0, 1))[None]


@torch.no_grad()
def of_sound(model, processor, sound, pool, layer=None):
    inputs = processor(sound, sampling_rate=processor.sampling_rate, return_tensors="pt")
    family = model.config.model_type
    if pool == "joint":
        return model.get_audio_features(**inputs).pooler_output
    encoder = {"whisper": "encoder", "clap": "audio_model"}.get(family)
    outputs = (getattr(model, encoder) if encoder else model)(**inputs, output_hidden_states=True)
    hidden = outputs.last_hidden_state if layer is None else outputs.hidden_states[layer]
    if pool == "model" and family in ("clap", "audio-spectrogram-transformer"):
        return outputs.pooler_output
    if family == "whisper":  # A token stands for 320 samples.
        hidden = hidden[:, : int(np.ceil(len(sound) / 320))]
    return _mean_of_patches(hidden, hidden.shape[1] - 2 * (family == "audio-spectrogram-transformer"))


@torch.no_grad()
def of_text(model, tokenizer, text, pool="model", layer=None):
    family = model.config.model_type
    if family == "siglip":
        ids = tokenizer(text, padding="max_length", max_length=min(64, tokenizer.model_max_length), return_tensors="pt")
        return model.get_text_features(ids["input_ids"]).pooler_output
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    if hasattr(model, "get_text_features"):
        return model.get_text_features(ids).pooler_output
    outputs = (model.encoder if family == "t5" else model)(ids, output_hidden_states=True)
    return (outputs.last_hidden_state if layer is None else outputs.hidden_states[layer]).mean(dim=1)

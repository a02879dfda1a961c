"""Tiny seeded language models, whose tokens are the toy captions' words or else single bytes."""

import torch
import transformers as tf
from tokenizers import ByteLevelBPETokenizer
from toy_store import ANIMALS

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}


def save_language_model(folder, family="gpt2", seed=0, **config):
    pieces = ByteLevelBPETokenizer()
    texts = [f" a the {animal} is moving moves around here" for animal in ANIMALS]
    pieces.train_from_iterator(texts, 400, min_frequency=1, special_tokens=["<end>", "<spare>"], show_progress=False)
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="<end>", pad_token="<spare>")
    tokenizer.save_pretrained(folder)
    torch.manual_seed(seed)
    sizes = SIZES | {"vocab_size": len(tokenizer) + 3, "initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 0}
    sizes |= {} if family == "gpt2" else {"intermediate_size": 32, "num_key_value_heads": 2}
    tf.AutoModelForCausalLM.from_config(tf.AutoConfig.for_model(family, **sizes | config)).save_pretrained(folder)
    return f"lm:{folder}"

"""The tokenizer and the caption metrics."""

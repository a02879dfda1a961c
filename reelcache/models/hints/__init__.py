"""What shifts any caption decoder's logits: the word prior, and the captions of similar videos."""

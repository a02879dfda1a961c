"""The files of a trained localizer, which ``train`` writes and ``extract`` reads."""

LOCALIZER_FORMAT = 2
DESCRIPTION, WEIGHTS = "localizer.json", "localizer.safetensors"
TAGGER_PREFIX = "tagger."

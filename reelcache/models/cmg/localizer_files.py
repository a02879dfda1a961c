"""The files of a trained localizer, which ``train`` writes and ``extract`` reads."""

LOCALIZER_FORMAT = 1
DESCRIPTION, WEIGHTS = "localizer.json", "localizer.safetensors"

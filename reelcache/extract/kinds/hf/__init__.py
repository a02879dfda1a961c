"""The encoders of the transformers library: of images, video, sound and text."""

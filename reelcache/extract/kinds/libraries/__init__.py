"""The models of timm, torchvision and pretrainedmodels."""

import pytest

from reelcache.cache_schema.provenance import Provenance
from reelcache.train.concepts.settings import mask_shift_for


@pytest.mark.parametrize(
    ("settings", "cells"),
    [
        ({"model": "resnet101.tv_in1k"}, 0.3),
        ({"model": "microsoft/resnet-50", "output_stride": 8}, 0.3),
        ({"model": "resnext101_64x4d", "grid": 4}, 0.15),
        ({"model": "vit_tiny_patch16_224", "grid": 4}, 0),
        ({"model": "facebook/dinov2-small"}, 0),
        ({"model": "convnext_tiny"}, 0),
        ({"model": "inception_resnet_v2.tf_in1k"}, 0),
        ({}, 0),
    ],
)
def test_masks_move_only_for_a_network_whose_cells_are_off_centre(settings, cells):
    maps = Provenance(kind="timm:", type="maps", settings=settings, identity={"input": {"size": [256, 256]}})
    assert mask_shift_for(maps) == cells

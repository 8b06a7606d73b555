import numpy as np
import pytest

from mmfsuav.datasets.synthetic.textured_objects import TexturedSyntheticClass


@pytest.mark.parametrize('seed', range(24))
def test_paste_dense_changes_pixels_only_inside_boxes(seed):
    rng, image = np.random.default_rng(seed), np.zeros((200, 200, 3), np.uint8)
    synthetic_class = TexturedSyntheticClass(rng, (25, 40))
    instances = synthetic_class.paste_dense(image, [synthetic_class.create_variant(rng)], rng)
    box_mask = np.zeros(image.shape[:2], bool)
    for _, box in instances:
        x1, y1, x2, y2 = (box.round() + np.array([-2, -2, 2, 2])).astype(int).clip(0)
        box_mask[y1:y2, x1:x2] = True
    assert len(instances) > 1
    assert image[box_mask].any()
    assert image[~box_mask].max(initial=0) < 20

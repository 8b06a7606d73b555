import cv2
import numpy as np
import pytest

from mmfsuav import Detections
from mmfsuav.structures import Boxes

BGR = np.random.default_rng(0).integers(0, 256, (80, 100, 3), np.uint8)
GRAY = BGR[..., 0]


def draw_box(image, bands=None):
    boxes = Boxes.from_arrays([50, 40, 90, 70], [0.9], [0])
    return np.asarray(Detections(*boxes.to_arrays(), ('car',), bands).draw(image))


def test_draw_returns_rgb_copy_with_box():
    image = BGR.copy()
    drawn = draw_box(image)
    np.testing.assert_array_equal(image, BGR)
    np.testing.assert_array_equal(drawn[30:, :45], BGR[30:, :45, ::-1])
    assert (drawn[40, 50:90] == drawn[40, 50]).all()


@pytest.mark.parametrize(
    ('image', 'bands', 'equivalent_bgr'),
    [
        (GRAY, None, cv2.cvtColor(GRAY, cv2.COLOR_GRAY2BGR)),
        (GRAY[..., None], None, cv2.cvtColor(GRAY, cv2.COLOR_GRAY2BGR)),
        (cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA), None, BGR),
        (np.dstack([GRAY, GRAY, BGR]), (5, 4, 3), BGR),
    ],
    ids=['gray', 'one channel', 'BGRA', 'five bands'],
)
def test_draw_accepts_every_detector_input(image, bands, equivalent_bgr):
    np.testing.assert_array_equal(draw_box(image, bands), draw_box(equivalent_bgr))

"""Rotation by multiples of 90 degrees, which keeps axis-aligned boxes exact."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from mmfsuav.datasets.transforms.boxes import Results, get_boxes, set_boxes


@TRANSFORMS.register_module()
class RandomQuarterTurn(BaseTransform):
    """Rotate by 0, 90, 180 or 270 degrees. With ``RandomFlip``, this gives all 8 symmetries."""

    def transform(self, results: Results) -> Results:
        image, boxes = results['img'], get_boxes(results)
        for _ in range(np.random.randint(4)):
            x1, y1, x2, y2 = boxes.T
            boxes = np.stack([y1, image.shape[1] - x2, y2, image.shape[1] - x1], axis=1)
            image = np.rot90(image)
        results['img'] = np.ascontiguousarray(image)
        results['img_shape'] = image.shape[:2]
        set_boxes(results, boxes)
        return results

"""Gaussian noise, which mmdet offers only through the unmaintained ``imagecorruptions``."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from mmfsuav.datasets.transforms.boxes import Results


@TRANSFORMS.register_module()
class GaussianNoise(BaseTransform):
    """Add Gaussian noise to an 8-bit image.

    Args:
        sigma_range: The range of the noise's standard deviation, in gray levels.
        prob: The probability that an image is augmented.
    """

    def __init__(self, sigma_range: tuple[float, float] = (0.0, 10.0), prob: float = 0.5) -> None:
        self.sigma_range = sigma_range
        self.prob = prob

    def transform(self, results: Results) -> Results:
        if np.random.rand() < self.prob:
            image = results['img']
            rng = np.random.default_rng(np.random.randint(2**31 - 1))
            noise = rng.uniform(*self.sigma_range) * rng.standard_normal(image.shape, np.float32)
            results['img'] = (image + noise).round().clip(0, 255).astype(image.dtype)
        return results

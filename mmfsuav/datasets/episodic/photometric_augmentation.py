"""Photometric augmentation that simulates another camera."""

import cv2
import numpy as np

_LEVELS = np.arange(256) / 255


class PhotometricAugmentation:
    """Random color mixing, contrast, blur, noise and JPEG loss, shared by the crops of a group.

    Only the exposure is sampled again for each crop.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        grayscale = np.tile(rng.dirichlet(np.ones(3)), (3, 1))
        color_matrices = np.eye(3), np.eye(3)[rng.permutation(3)], grayscale
        self.color_matrix = color_matrices[rng.choice(3, p=[0.68, 0.15, 0.17])]
        self.is_inverted = rng.random() < 0.08
        self.contrast = np.exp(rng.uniform(-0.3, 0.4))
        self.exposure_std = rng.choice([0.08, 0.25])
        self.blur_factor = rng.uniform(1.2, 2.2) if rng.random() < 0.2 else 1.0
        self.noise_std = rng.uniform(1, 7) * (rng.random() < 0.25)
        self.jpeg_quality = int(rng.integers(50, 90)) if rng.random() < 0.25 else None

    def augment_image(self, pixels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return the square uint8 image `pixels`, augmented and resized to `size` pixels."""
        sensor_size = round(min(size / self.blur_factor, len(pixels)))
        pixels = cv2.resize(pixels, (sensor_size, sensor_size), interpolation=cv2.INTER_AREA)
        pixels = cv2.transform(pixels, self.color_matrix)
        gamma, gain = np.exp(rng.normal(0, self.exposure_std, 2))
        mean = (np.mean(cv2.mean(pixels)[:3]) / 255) ** gamma
        tone_curve = mean + (_LEVELS**gamma - mean) * self.contrast * gain
        if self.is_inverted:
            tone_curve = 1 - tone_curve
        pixels = cv2.LUT(pixels, (255 * tone_curve).round().clip(0, 255).astype(np.uint8))
        if self.noise_std:
            noise = self.noise_std * rng.standard_normal((sensor_size, sensor_size, 1), np.float32)
            pixels = (pixels + noise).clip(0, 255).astype(np.uint8)
        if self.jpeg_quality:
            encoded = cv2.imencode('.jpg', pixels, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])[1]
            pixels = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
        return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_CUBIC)

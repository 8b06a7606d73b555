"""Scenes of red discs on gray ground, whose true count is known, for synthetic flights."""

import cv2
import numpy as np

DISC_COLOR = 0, 0, 255  # BGR
_MIN_SEPARATION = 2.6  # between two centers, in radii
_HEADING_DEVIATION = 0.4  # of a moving disc's turn at each step, in radians
_MAX_ATTEMPTS = 1000


class DiscScene:
    """A scene in which some discs move. Call it with a time step to render it.

    Args:
        size: The width and height, in pixels.
        object_count: The number of discs, at random positions where they do not touch.
        radius: Their radius, in pixels.
        is_textured: Whether the ground has texture. Otherwise it is uniform.
        moving_fraction: The fraction of the discs that move, on smoothly turning paths.
        speed: The distance that those move in each time step, in diameters.
        seed: The seed of all random choices.
    """

    def __init__(
        self,
        size: tuple[int, int],
        object_count: int,
        radius: int = 6,
        is_textured: bool = True,
        moving_fraction: float = 0,
        speed: float = 1,
        seed: int = 0,
    ) -> None:
        self.size, self.radius, self._step = size, radius, 2 * radius * speed
        self._rng = np.random.default_rng(seed)
        ground = np.full((size[1] // 6, size[0] // 6), 120, np.uint8)
        if is_textured:
            ground = self._rng.integers(0, 256, ground.shape, np.uint8)
        ground = cv2.resize(ground, size, interpolation=cv2.INTER_CUBIC)
        self.ground = cv2.cvtColor(ground, cv2.COLOR_GRAY2BGR)
        centers = np.zeros(0, complex)
        for _ in range((object_count + 1) * _MAX_ATTEMPTS):
            if len(centers) == object_count:
                break
            if self._is_free(center := complex(*self._rng.uniform(0, size)), centers):
                centers = np.append(centers, center)
        else:
            raise ValueError(f'{object_count=} discs of {radius=} do not fit in {size=}')
        self._centers = [centers]
        self._headings = self._rng.uniform(0, 2 * np.pi, round(moving_fraction * object_count))

    def __call__(self, time_step: int) -> np.ndarray:
        """Return the (H, W, 3) BGR pixels at ``time_step``."""
        pixels = self.ground.copy()
        for center in self.get_centers(time_step).round().astype(int).tolist():
            cv2.circle(pixels, center, self.radius, DISC_COLOR, -1)
        return pixels

    def get_centers(self, time_step: int = 0) -> np.ndarray:
        """Return the (N, 2) centers at ``time_step``, in pixels. The moving discs come first."""
        while len(self._centers) <= time_step:
            centers = self._centers[-1].copy()
            self._headings += self._rng.normal(0, _HEADING_DEVIATION, len(self._headings))
            for index, heading in enumerate(self._headings):
                center = centers[index] + self._step * np.exp(1j * heading)
                if self._is_free(center, np.delete(centers, index)):
                    centers[index] = center
                else:
                    self._headings[index] = self._rng.uniform(0, 2 * np.pi)
            self._centers.append(centers)
        return np.c_[self._centers[time_step].real, self._centers[time_step].imag]

    def _is_free(self, center: complex, others: np.ndarray) -> bool:
        width, height = self.size
        margin = min(center.real, center.imag, width - center.real, height - center.imag)
        clearance = np.abs(others - center).min(initial=np.inf)
        return bool(margin > 3 * self.radius and clearance > _MIN_SEPARATION * self.radius)

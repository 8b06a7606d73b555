"""The user's settings for linking detections across photos and frames."""

import math
from collections.abc import Iterable, Sequence

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.camera_pose import MAX_TILT_DEGREES, CameraOverrides
from mmfsuav.survey.tracking import CountingRegion

type Numbers = Iterable[Sequence[float]]


class AssociationConfig:
    """Validated settings. Each camera parameter overrides the tags of all photos.

    Args:
        height: The altitude above the ground, in meters.
        lines: Lines in a video at which crossings are counted, as (x1, y1, x2, y2).
        zones: Polygons in a video whose entries are counted, as (x, y, x, y, ...).
        pitch: The camera's pitch in degrees, where -90 is straight down.
        fov: The horizontal field of view, in degrees.
    """

    def __init__(
        self,
        height: float | None = None,
        lines: Numbers = (),
        zones: Numbers = (),
        *,
        pitch: float | None = None,
        fov: float | None = None,
    ) -> None:
        if height is not None and not 0 < height < math.inf:
            raise InputError(f'--height must be above 0 meters; got {height}')
        if pitch is not None and not abs(pitch + 90) <= MAX_TILT_DEGREES:
            raise InputError(
                f'--pitch must be within {MAX_TILT_DEGREES} degrees of -90, which is straight '
                f'down; got {pitch}'
            )
        if fov is not None and not 0 < fov < 180:
            raise InputError(f'--fov must be between 0 and 180 degrees; got {fov}')
        self.overrides = CameraOverrides(height, pitch, fov)
        self.regions = [CountingRegion.from_coordinates(line, True) for line in lines]
        self.regions += [CountingRegion.from_coordinates(zone, False) for zone in zones]

    @classmethod
    def from_options(
        cls,
        link: bool,
        height: float | None = None,
        lines: Numbers = (),
        zones: Numbers = (),
        *,
        pitch: float | None = None,
        fov: float | None = None,
    ) -> AssociationConfig | None:
        """Return the settings, or None if ``link`` is false, which allows no other setting."""
        config = cls(height, lines, zones, pitch=pitch, fov=fov)
        if not link and (config.regions or any(config.overrides)):
            raise InputError(
                '--height, --pitch, --fov, --line and --zone cannot be combined with --no-link '
                f'(got {height=}, {pitch=}, {fov=}, {len(config.regions)} regions)'
            )
        return config if link else None

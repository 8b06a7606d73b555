"""The result of a detection job."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mmfsuav.fileio.images.georeference import Georeference
from mmfsuav.fileio.images.photo_georeference import PhotoGeoreference
from mmfsuav.fileio.results.crossings_writer import Crossing
from mmfsuav.structures import AnnotatedImage, AnnotationSet

type AnyGeoreference = Georeference | PhotoGeoreference


class SurveyResult(NamedTuple):
    """All boxes, the distinct objects among them, and how those were counted.

    Attributes:
        labels: Each image or frame, with all of its boxes.
        objects: The same images, with only the best box of each object in the total.
        unlocated: The photos that could not be located, whose boxes are not in the total.
        score_thresholds: The threshold that each class was detected with.
        georeferences: The georeference of each image that has one.
        frame_georeferences: The same for video frames, by path and frame index.
        group_counts: Counts by class for each flight and sensor, if there are several, and for
            each kind of box that is not in the total. The keys are titles.
        crossings: Counts by class for each line or zone and direction.
        crossing_events: The individual crossings.
        notes: Sentences on how the objects were counted.
        warnings: The ``notes`` on what may make the total wrong.
        is_complete: False if some photo with boxes could not be located.
        failures: A message for each file that could not be read.
        written: The output files.
    """

    labels: AnnotationSet
    objects: AnnotationSet
    unlocated: list[AnnotatedImage]
    score_thresholds: Mapping[str, float]
    georeferences: dict[Path, AnyGeoreference]
    frame_georeferences: dict[tuple[Path, int], PhotoGeoreference]
    group_counts: dict[str, dict[str, int]]
    crossings: dict[str, Counter[str]]
    crossing_events: Sequence[Crossing]
    notes: list[str]
    warnings: list[str]
    is_complete: bool
    failures: list[str]
    written: list[Path]

    def counts(self) -> dict[str, int]:
        """Return the number of distinct objects of each class."""
        return self.objects.counts()

    def get_georeference(self, image: AnnotatedImage) -> AnyGeoreference | None:
        """Return the georeference of an image or a video frame, if it has one."""
        if image.frame is None:
            return self.georeferences.get(image.path)
        return self.frame_georeferences.get((image.path, image.frame))

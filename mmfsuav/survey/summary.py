"""The sentences and subtotals that explain a job's total."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median

from mmfsuav.structures import Box, count_boxes
from mmfsuav.survey.photo_counting import PhotoCount
from mmfsuav.survey.registration.flights import PhotoSequence
from mmfsuav.survey.registration.photo_registration import RegistrationMethod

_MAX_LISTED_NAMES = 20


class Summary:
    """Collects the ``notes``, ``warnings`` and ``group_counts`` of a ``SurveyResult``."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.group_counts: dict[str, dict[str, int]] = {}

    def add_warning(self, text: str) -> None:
        """Add a note on something that may make the total wrong."""
        self.notes.append(text)
        self.warnings.append(text)

    def add_excluded_boxes(self, description: str, boxes: Collection[Box]) -> None:
        """Add the subtotal of ``boxes``, which are not in the total, if there are any."""
        if boxes:
            self.group_counts[f'not in the total: {description}'] = count_boxes(self.classes, boxes)

    def describe_photos(self, count: PhotoCount, is_altitude_fixed: bool) -> None:
        """Describe the flights, the sensors, and the quality of the registration."""
        flights = {sequence.flight for sequence, _ in count.sequences}
        sensors = {sequence.sensor for sequence, _ in count.sequences}
        self.notes.append(
            f'{format_count(len(flights), "flight")} and {format_count(len(sensors), "sensor")}: '
            f'{format_count(len(count.photos), "located photo")} of {count.area / 1e4:.2f} ha, '
            'assumed to be flat.'
        )
        self._describe_registration(count)
        self._describe_altitudes(count, is_altitude_fixed)
        if moving_count := sum(any(view.is_moving for view in views) for views in count.objects):
            self.add_warning(
                f'{format_count(moving_count, "object")} moved between photos. Each was linked to '
                'the nearest plausible boxes, so their count is an estimate; --no-link counts '
                'every box.'
            )
        if len(count.sequences) > 1:
            self._describe_sequences(count)

    def describe_unlocated_photos(
        self, reasons: Mapping[Path, str], box_counts: Mapping[Path, int], are_counted: bool
    ) -> None:
        """Name the photos that could not be located, for each of their ``reasons``."""
        paths_by_reason = defaultdict(list)
        for path, reason in reasons.items():
            paths_by_reason[reason].append(path)
        effect = 'counted without linking' if are_counted else 'reported apart from the total'
        for reason, paths in paths_by_reason.items():
            boxes = format_count(sum(box_counts[path] for path in paths), 'box')
            self.add_warning(
                f'{format_count(len(paths), "photo")} not located ({reason}), with {boxes} '
                f'{effect}: {format_names(path.name for path in paths)}'
            )

    def _describe_registration(self, count: PhotoCount) -> None:
        methods = Counter(photo.method for photo in count.photos.values())
        text = (
            f'Registered {methods[RegistrationMethod.KEYPOINTS]} by ground texture, '
            f'{methods[RegistrationMethod.DETECTIONS]} by their detections, and '
            f'{methods[RegistrationMethod.TAGS]} by their tags alone.'
        )
        errors = [p.tie_error for p in count.photos.values() if p.tie_error is not None]
        if errors:
            text += (
                f' Neighboring photos agree within {median(errors):.2f} m in the median, and '
                f'{max(errors):.2f} m at worst.'
            )
        self.notes.append(text)
        # Only the photos that share an object with others can affect the count.
        linked_paths = {
            path
            for _, objects in count.sequences
            for item in objects
            for path, _ in item.members
            if len(item.members) > 1 and count.photos[path].method is RegistrationMethod.TAGS
        }
        if linked_paths:
            self.add_warning(
                'Located by tags alone, so boxes were matched only within the GPS error: '
                f'{format_names(path.name for path in sorted(linked_paths))}'
            )

    def _describe_altitudes(self, count: PhotoCount, is_altitude_fixed: bool) -> None:
        for sequence, _ in count.sequences:
            photos = [count.photos[path] for path in sequence.paths]
            if not (photos := [photo for photo in photos if photo.altitude_factor != 1]):
                continue
            stated = median(photo.georeference.pose.altitude for photo in photos)
            measured = stated * median(photo.altitude_factor for photo in photos)
            text = (
                f'In {format_count(len(photos), "photo")} of flight {sequence.flight}, the matches '
                f'and GPS baselines give an altitude of {measured:.1f} m above the ground, not the '
            )
            if is_altitude_fixed:
                self.add_warning(f'{text}{stated:.1f} m of --height, which was used.')
            else:
                self.notes.append(f'{text}tagged {stated:.1f} m, so the photos were rescaled.')

    def _describe_sequences(self, count: PhotoCount) -> None:
        for sequence, objects in count.sequences:
            class_counts = Counter(item.class_name for item in objects)
            title = _format_sequence_title(sequence, count)
            self.group_counts[title] = {name: class_counts[name] for name in self.classes}
        shared_count = sum(len(views) > 1 for views in count.objects)
        text = 'The total is the sum of the flights and sensors'
        if shared_count:
            objects_text = format_count(shared_count, 'object')
            text += f', but counts once the {objects_text} that several found at one position'
        self.notes.append(f'{text}.')


def format_count(count: int, noun: str) -> str:
    """Return ``count`` with ``noun`` in the singular or the plural."""
    return f'{count} {noun}{"" if count == 1 else "es" if noun.endswith("x") else "s"}'


def format_names(names: Iterable[str]) -> str:
    """Join ``names``, abbreviating a long list."""
    names = list(names)
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f' and {omitted_count} more' if omitted_count > 0 else ''
    return ', '.join(names[:_MAX_LISTED_NAMES]) + suffix


def _format_sequence_title(sequence: PhotoSequence, count: PhotoCount) -> str:
    seconds = count.photos[sequence.paths[0]].georeference.pose.time
    start = f' at {datetime.min + timedelta(seconds=seconds):%Y-%m-%d %H:%M}' if seconds else ''
    photos = format_count(len(sequence.paths), 'photo')
    return f'flight {sequence.flight}{start}, sensor {sequence.sensor} ({photos})'

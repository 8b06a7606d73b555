"""Results as CSV, with one row for each box."""

from pathlib import Path

import numpy as np

from mmfsuav.fileio.annotations.csv_format import escape_csv_formula, open_csv_writer
from mmfsuav.fileio.annotations.result_metadata import write_sidecar
from mmfsuav.fileio.images.georeference import WGS84
from mmfsuav.fileio.paths import get_relative_path
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.structures import to_xyxy_array

_MAP_COLUMNS = 'longitude', 'latitude', 'map_x', 'map_y'


def write_csv(path: Path, result: SurveyResult) -> None:
    """Write all boxes of ``result``, and a metadata sidecar. Empty columns are omitted."""
    images = result.labels.images
    has_tracks = any(box.track for image in images for box in image.boxes)
    has_frames = any(image.frame is not None for image in images)
    has_positions = bool(result.georeferences or result.frame_georeferences)
    header = ['file', *['frame'] * has_frames, 'class', 'score', 'x1', 'y1', 'x2', 'y2']
    header += [*_MAP_COLUMNS * has_positions, *['time'] * has_frames]
    header += ['marked', *['track_id'] * has_tracks]
    with open_csv_writer(path) as writer:
        writer.writerow(header)
        for image in images:
            file_name = escape_csv_formula(get_relative_path(image.path, path))
            bboxes = to_xyxy_array(image.boxes)
            positions = [[''] * len(_MAP_COLUMNS) * has_positions] * len(bboxes)
            if georeference := result.get_georeference(image):
                centers = (bboxes[:, :2] + bboxes[:, 2:]) / 2
                columns = georeference.to_map(centers, WGS84), georeference.to_map(centers)
                positions = np.hstack(columns).round(9).tolist()
            rows = zip(image.boxes, bboxes.round(2).tolist(), positions, strict=True)
            for box, bbox, position in rows:
                row: list[object] = [file_name, *[image.frame] * has_frames]
                row.append(escape_csv_formula(box.name))
                row += [round(box.score or 0, 4), *bbox, *position, *[image.time] * has_frames]
                writer.writerow([*row, int(box.marked), *[box.track] * has_tracks])
    write_sidecar(path, result.labels)

"""Tracks in the MOTChallenge text format."""

from pathlib import Path

from mmfsuav.fileio.output_manifest import open_output_file
from mmfsuav.fileio.results.survey_result import SurveyResult

MOT_SUFFIX = '.txt'


def write_mot(path: Path, result: SurveyResult) -> None:
    """Write ``frame,id,left,top,width,height,score,-1,class,-1`` for each box with a track.

    Frames, pixel coordinates and classes are 1-based. TrackEval reads column 8 as a class and
    rejects any above 1, so the class is in column 9.
    """
    class_ids = {name: class_id for class_id, name in enumerate(result.labels.classes, 1)}
    with open_output_file(path) as temporary_path, temporary_path.open('w') as file:
        for image in result.labels.images:
            for box in (box for box in image.boxes if box.track is not None):
                bbox = box.x1 + 1, box.y1 + 1, box.x2 - box.x1, box.y2 - box.y1
                file.write(
                    f'{(image.frame or 0) + 1},{box.track},'
                    f'{",".join(f"{value:.2f}" for value in bbox)},'
                    f'{box.score or 0:.4f},-1,{class_ids[box.name]},-1\n'
                )

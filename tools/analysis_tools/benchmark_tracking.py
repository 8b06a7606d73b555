"""Score the tracker on labeled clips, compare it with BoT-SORT, and measure how it scales.

`clips` and `compare` need `pip install trackeval trackers`. The detections of each clip and draw of
examples are saved in --detections, and are computed only if their file is missing.
"""

import argparse
import json
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import ArrayRaster, Video
from mmfsuav.fileio.images.video import Frame
from mmfsuav.inference import TileCallback
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box, to_xyxy_array
from mmfsuav.structures.annotations import sample_evenly
from mmfsuav.structures.boxes import compute_overlaps
from mmfsuav.survey.tracking import detect_in_video
from mmfsuav.survey.tracking.camera_motion import CameraPath
from mmfsuav.survey.tracking.recordings import group_recordings
from mmfsuav.survey.tracking.tracker import track_objects

CLASS_NAME = 'object'
DRAW_COUNT, EXAMPLE_COUNT = 3, 8
MATCH_IOU = 0.5
CONFIDENCE_GRID = 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0


class Run(NamedTuple):
    """One clip's detections for one draw of examples."""

    directory: Path
    draw: int
    frames: list[AnnotatedImage]
    path: CameraPath
    threshold: float


class Score(NamedTuple):
    track_count: int
    true_count: int
    idf1: float

    @property
    def count_error(self) -> float:
        return 100 * (self.track_count / self.true_count - 1)


type Tracker = Callable[[Run], list[AnnotatedImage]]


def read_mot(path: Path) -> dict[int, list[Box]]:
    """Return the boxes by 0-based frame index. UAVDT's pixel coordinates are 0-based."""
    boxes = defaultdict(list)
    for frame, track, x, y, width, height, *_ in np.loadtxt(path, delimiter=',', ndmin=2).tolist():
        boxes[int(frame) - 1].append(Box(CLASS_NAME, x, y, x + width, y + height, track=int(track)))
    return boxes


def save_detections(path: Path, directory: Path, draw: int) -> None:
    """Detect with examples from one frame, which is `draw / DRAW_COUNT` through the clip."""
    from mmfsuav.apis import FewShotDetector

    with Video(directory / 'video.mp4') as video:
        index = draw * video.frame_count // DRAW_COUNT
        boxes = tuple(sample_evenly(read_mot(directory / 'gt.txt')[index], EXAMPLE_COUNT))
        support = AnnotatedImage(video.path, *video.size, boxes, index)
        detector = FewShotDetector(AnnotationSet((CLASS_NAME,), [support]))
        rows = [
            [frame.index, *box.corners, box.score]
            for frame in video.iter_frames()
            for box in detector.predict_frame(ArrayRaster(frame.pixels), TileCallback())
        ]
    path.parent.mkdir(parents=True, exist_ok=True)
    threshold = detector.score_thresholds[CLASS_NAME]
    path.write_text(json.dumps(dict(threshold=threshold, detections=rows)))


def load_run(directory: Path, draw: int, detections_directory: Path, frame_step: int) -> Run:
    if not (path := detections_directory / f'{directory.name}-{draw}.json').exists():
        save_detections(path, directory, draw)
    saved, boxes = json.loads(path.read_bytes()), defaultdict(list)
    for index, x1, y1, x2, y2, score in saved['detections']:
        boxes[index].append(Box(CLASS_NAME, x1, y1, x2, y2, score=score))

    def get_boxes(frame: Frame) -> list[Box]:
        return boxes[frame.index]

    with Video(directory / 'video.mp4') as video:
        frames, motion, failure = detect_in_video(video, get_boxes, frame_step=frame_step)
    if failure or not motion:
        raise InputError(failure)
    [recording] = group_recordings({video.path: (frames, motion)})
    return Run(directory, draw, frames, recording.path, saved['threshold'])


def score_tracks(frames: Sequence[AnnotatedImage], directory: Path) -> Score:
    """Count the tracks, and compute IDF1 with TrackEval.

    An unmatched box in an ignored region is not scored, nor is a track that mostly has such boxes.
    """
    from trackeval.metrics import Identity

    truth, ignored = read_mot(directory / 'gt.txt'), read_mot(directory / 'ignore.txt')
    data: dict[str, Any] = dict(gt_ids=[], tracker_ids=[], similarity_scores=[])
    balances = Counter[int | None]()
    for frame in frames:
        objects = truth[frame.frame or 0]
        boxes = [box for box in frame.boxes if box.track is not None]
        bboxes, regions = to_xyxy_array(boxes), to_xyxy_array(ignored[frame.frame or 0])
        ious = compute_overlaps(to_xyxy_array(objects)[:, None], bboxes)
        rows, columns = linear_sum_assignment(ious * (ious >= MATCH_IOU), maximize=True)
        is_scored = ~(compute_overlaps(bboxes[:, None], regions, 'iof') > 0.5).any(axis=1)
        is_scored[columns[ious[rows, columns] >= MATCH_IOU]] = True
        for box, is_box_scored in zip(boxes, is_scored, strict=True):
            balances[box.track] += 1 if is_box_scored else -1
        data['gt_ids'].append(np.array([box.track for box in objects], int))
        data['tracker_ids'].append(np.array([box.track for box in boxes], int)[is_scored])
        data['similarity_scores'].append(ious[:, is_scored])
    for side in ('gt', 'tracker'):
        ids = np.unique(all_ids := np.concatenate(data[f'{side}_ids']))
        data[f'{side}_ids'] = [np.searchsorted(ids, values) for values in data[f'{side}_ids']]
        data[f'num_{side}_ids'], data[f'num_{side}_dets'] = len(ids), len(all_ids)
    metrics = Identity(dict(THRESHOLD=MATCH_IOU, PRINT_CONFIG=False)).eval_sequence(data)
    return Score(len(+balances), data['num_gt_ids'], 100 * metrics['IDF1'])


def run_default_tracker(run: Run, **settings: Any) -> list[AnnotatedImage]:
    return track_objects(run.frames, run.path, {CLASS_NAME: run.threshold}, **settings)


def run_botsort(run: Run, min_length: int = 1, **settings: Any) -> list[AnnotatedImage]:
    """Track with the same camera motion as ours, and drop tracks under ``min_length`` boxes."""
    import supervision
    from trackers import BoTSORTTracker

    tracker = BoTSORTTracker(frame_rate=1 / np.median(np.diff(run.path.times)), **settings)
    center = np.array([run.frames[0].width, run.frames[0].height]) / 2
    affines = iter([linearize_homography(matrix, center) for matrix in run.path.homographies])
    tracker.cmc = SimpleNamespace(estimate=lambda affine, boxes: affine)
    tracked = []
    for frame in run.frames:
        scores = np.array([box.score for box in frame.boxes], float)
        detections = supervision.Detections(to_xyxy_array(frame.boxes), confidence=scores)
        result = tracker.update(detections, next(affines))
        pairs = zip(result.xyxy.tolist(), result.tracker_id.tolist(), strict=True)
        tracked.append(
            [Box(CLASS_NAME, *bbox)._replace(track=track) for bbox, track in pairs if track >= 0]
        )
    lengths = Counter(box.track for boxes in tracked for box in boxes)
    return [
        frame._replace(boxes=tuple(box for box in boxes if lengths[box.track] >= min_length))
        for frame, boxes in zip(run.frames, tracked, strict=True)
    ]


def linearize_homography(homography: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Return the (2, 3) affine transform that agrees with ``homography`` around ``point``."""
    *target, depth = homography @ [*point, 1]
    linear = (homography[:2, :2] - np.outer(target, homography[2, :2]) / depth) / depth
    return np.c_[linear, np.divide(target, depth) - linear @ point]


def sample_botsort_settings(rng: np.random.Generator) -> dict[str, Any]:
    """Sample from the search space that the package declares, and a minimum track length."""
    from trackers import BoTSORTTracker

    samplers: dict[str, Any] = dict(randint=rng.integers, uniform=rng.uniform)
    space = BoTSORTTracker.search_space | dict(min_length=dict(type='randint', range=[1, 16]))
    return {
        name: np.array(samplers[entry['type']](*entry['range'])).item()
        for name, entry in space.items()
    }


def score_runs(tracker: Tracker, runs: Sequence[Run]) -> list[Score]:
    return [score_tracks(tracker(run), run.directory) for run in runs]


def compute_objective(scores: Sequence[Score]) -> float:
    return fmean(score.idf1 - abs(score.count_error) for score in scores)


def format_scores(scores: Sequence[Score]) -> str:
    counts = ', '.join(f'{score.track_count} ({score.count_error:+.0f}%)' for score in scores)
    idf1 = ', '.join(f'{score.idf1:.1f}' for score in scores)
    return f'{counts} of {scores[0].true_count}; IDF1 {idf1}'


def compare_trackers(clips: dict[str, list[Run]], trial_count: int) -> None:
    """Tune each tracker on the other clips, for IDF1 minus count error, and score it on each."""
    rng = np.random.default_rng(0)
    botsort_settings = [{}, *(sample_botsort_settings(rng) for _ in range(trial_count))]
    searches: dict[str, list[Tracker]] = {
        'mmfsuav': [
            run_default_tracker,
            *(partial(run_default_tracker, min_confidence=value) for value in CONFIDENCE_GRID),
        ],
        'BoT-SORT': [partial(run_botsort, **settings) for settings in botsort_settings],
    }
    for tracker_name, trackers in searches.items():
        trials = [{name: score_runs(t, runs) for name, runs in clips.items()} for t in trackers]
        for name in clips:
            objectives = [
                sum(compute_objective(trial[other]) for other in clips if other != name)
                for trial in trials
            ]
            tuned = trials[int(np.argmax(objectives))][name]
            print(f'{tracker_name}, {name}, default: {format_scores(trials[0][name])}')
            print(f'{tracker_name}, {name}, tuned elsewhere: {format_scores(tuned)}', flush=True)


def measure_tracking_time(frame_count: int, object_count: int) -> float:
    """Return the CPU seconds to track moving objects at a fixed density, with 10% misses."""
    rng, columns = np.random.default_rng(0), int(np.ceil(object_count**0.5))
    origins = 60.0 * np.transpose(np.divmod(np.arange(object_count), columns)) + 100
    phases, times = rng.uniform(0, 7, (object_count, 2)), np.arange(frame_count) / 30
    frames = []
    for index, seconds in enumerate(times):
        points = origins + 15 * np.sin(phases + seconds) + rng.normal(0, 1, origins.shape)
        points = points[rng.random(object_count) < 0.9].tolist()
        boxes = tuple(Box(CLASS_NAME, x, y, x + 20, y + 20, score=0.8) for x, y in points)
        frames.append(AnnotatedImage(Path(), 60 * columns + 200, 60 * columns + 200, boxes, index))
    durations = []
    for _ in range(3):
        start = time.process_time()
        track_objects(frames, CameraPath.from_static_camera(times), {CLASS_NAME: 0.5})
        durations.append(time.process_time() - start)
    return min(durations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('command', choices=('clips', 'compare', 'scaling'))
    parser.add_argument('--detections', type=Path, default=Path('work_dirs/tracking'))
    parser.add_argument('--draws', type=int, nargs='+', default=range(DRAW_COUNT))
    parser.add_argument('--frame-step', type=int, default=1)
    parser.add_argument('--trials', type=int, default=40, help='of random settings for BoT-SORT')
    args = parser.parse_args()
    if args.command == 'scaling':
        baseline = measure_tracking_time(200, 30)
        for frame_count, object_count in ((200, 30), (2000, 30), (200, 300), (200, 3000)):
            seconds = measure_tracking_time(frame_count, object_count)
            workload = f'{frame_count} frames of {object_count} objects'
            print(f'{workload}: {seconds:.2f} s, {seconds / baseline:.1f}x', flush=True)
        return
    root = Path(os.environ.get('MMFSUAV_DATA', 'data'))
    try:
        clips = {
            path.name: [load_run(path, d, args.detections, args.frame_step) for d in args.draws]
            for path in sorted(root.glob('flights/track-*'))
        }
    except InputError as error:
        sys.exit(f'error: {error}')
    if not clips:
        sys.exit(f'error: {root} has no flights/track-* directory; set MMFSUAV_DATA')
    if args.command == 'compare':
        compare_trackers(clips, args.trials)
        return
    for name, runs in clips.items():
        print(f'{name}: {format_scores(score_runs(run_default_tracker, runs))}')


if __name__ == '__main__':
    main()

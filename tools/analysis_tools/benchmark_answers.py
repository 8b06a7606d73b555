"""Measure what review answers gain on the wide benchmark, with its ground truth as the user."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from mmfsuav.apis import Project
from mmfsuav.apis.evaluation import Scores, evaluate_image_pairs
from mmfsuav.apis.project.records import ImageRef
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.structures import AnnotationSet, Box, count_boxes, to_xyxy_array
from mmfsuav.structures.boxes import compute_overlaps
from mmfsuav.utils.memory import disable_malloc_trim

MIN_IOU = 0.25  # From this overlap the user answers yes, and corrects the box.


def evaluate_project(project: Project, truth: AnnotationSet) -> tuple[float, float]:
    """Return AP50 and the count error in percent. Both include the answered boxes."""
    classes, pairs, count_error = project.marks.classes, [], 0
    for image in truth.images:
        boxes = project.get_counted_boxes(ImageRef(image.path), min_score=0)
        pairs.append((image._replace(boxes=tuple(boxes)), image))
        counts = project.count_objects(ImageRef(image.path))
        count_error += sum(abs(counts[k] - n) for k, n in count_boxes(classes, image.boxes).items())
    mean_ap = Scores(evaluate_image_pairs(classes, pairs, 0.5), len(pairs), []).mean_ap
    return 100 * mean_ap, 100 * count_error / sum(truth.counts().get(name, 0) for name in classes)


def answer_review(project: Project, image_ref: ImageRef, box: Box, truth: AnnotationSet) -> None:
    """Accept ``box`` with the coordinates of the object that it overlaps, or reject it."""
    (image,) = (image for image in truth.images if image.path == image_ref.path)
    targets = to_xyxy_array(target for target in image.boxes if target.name == box.name)
    ious = compute_overlaps(to_xyxy_array([box]), targets)
    is_correct = bool(ious.max(initial=0) >= MIN_IOU)
    bbox = targets[ious.argmax()].tolist() if is_correct and ious.max() < 0.5 else box.corners
    project.marks.put(image_ref, box.name, bbox, not is_correct, review_score=box.score)


def run_dataset(directory: Path, project_directory: Path, args: argparse.Namespace) -> list[float]:
    """Return AP50 and the count error before the answers, and then after them."""
    support, truth = (read_labels(directory / f'{n}-{args.draw}.json') for n in ('marks', 'truth'))
    with Project([image.path for image in truth.images], project_directory) as project:
        for name in support.classes:
            project.marks.add_class(name)
        for image in support.images:
            for box in image.boxes:
                project.marks.put(ImageRef(image.path), box.name, box.corners)
        project.search_all()
        before = evaluate_project(project, truth)
        for answer_count in range(1, args.answers + 1):
            for image_ref, box in project.doubtful():
                answer_review(project, image_ref, box, truth)
            if answer_count % args.between == 0 or answer_count == args.answers:
                project.search_all()
        return [*before, *evaluate_project(project, truth)]


def print_row(name: str, figures: list[float]) -> None:
    template = '{}: AP50 {:.1f}, count error {:.0f}%; after the answers {:.1f}, {:.0f}%'
    print(template.format(name, *figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--sets', nargs='+', help='the datasets (default: all of wide/dev)')
    parser.add_argument('--draw', type=int, default=0, help='the random split of the examples')
    parser.add_argument('--answers', type=int, default=10)
    parser.add_argument('--between', type=int, default=5, help='the answers between two refits')
    args = parser.parse_args()
    root = Path(os.environ.get('MMFSUAV_DATA', 'data')).absolute() / 'wide/dev'
    disable_malloc_trim()
    rows = []
    for name in args.sets or sorted(path.name for path in root.iterdir() if path.is_dir()):
        with tempfile.TemporaryDirectory() as project_directory:
            rows.append(run_dataset(root / name, Path(project_directory), args))
        print_row(name, rows[-1])
    print_row('mean', np.mean(rows, axis=0).tolist())


if __name__ == '__main__':
    main()

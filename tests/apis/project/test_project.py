import json
import math
from collections import Counter

import numpy as np
import pytest
from project_helpers import (
    GRID_CENTERS,
    ColorDetector,
    annotate,
    get_bbox,
    read_saved_counts,
    write_panning_video,
    write_scene,
)
from scipy import integrate, special, stats

from mmfsuav.apis import Project
from mmfsuav.apis.project.saving import build_detect_command
from mmfsuav.apis.project.threshold import fit_threshold
from mmfsuav.cli.main import main
from mmfsuav.errors import InputError
from mmfsuav.formats import read_labels
from mmfsuav.structures import Window

SCORES = np.linspace(0.31, 0.88, 20)
MOSAIC_CENTERS = [(x, y) for y in range(24, 1600, 62) for x in range(24, 1600, 62)]


def count_by_brute_force(project):
    """Count the objects of the `SCORES` scenes from the annotations and thresholds alone."""
    counts, thresholds = Counter(), project.get_thresholds()
    example_counts = Counter(a.box.name for a in project.marks.list_annotations() if not a.rejected)
    for image_ref in project.pictures:
        for center, score in zip(GRID_CENTERS, SCORES, strict=True):
            annotations = project.marks.list_annotations(image_ref)
            annotations = [a for a in annotations if math.dist(a.box.center, center) < 5]
            if positive := [a.box.name for a in annotations if not a.rejected]:
                assert len(positive) == 1
                counts.update(positive)
                continue
            for name, example_count in example_counts.items():
                is_detected = round(255 * score) / 255 + 0.001 * example_count >= thresholds[name]
                counts[name] += is_detected and name not in [a.box.name for a in annotations]
    return {name: counts[name] for name in example_counts}


def apply_random_edit(project, rng, step):
    marks = project.marks
    if not marks.classes:
        return marks.add_class(f'class {step}')
    name, image_ref = str(rng.choice(marks.classes)), project.pictures[rng.integers(2)]
    bbox = get_bbox(GRID_CENTERS[rng.integers(8)] + rng.uniform(-0.9, 0.9, 2))
    key = str(rng.choice([a.id for a in marks.list_annotations()] or ['annotation/new']))
    edits = [
        lambda: marks.add_class(f'class {step}'),
        lambda: marks.rename_class(name, f'renamed {step}'),
        lambda: marks.remove_class(name),
        lambda: marks.set_threshold(name, float(rng.uniform(0.2, 0.9))),
        lambda: marks.remove(key),
        lambda: marks.put(image_ref, name, bbox, id=key),
        *[lambda: marks.put(image_ref, name, bbox, True, review_score=0.55)] * 2,
        *[lambda: marks.put(image_ref, name, bbox)] * 6,
    ]
    return edits[rng.integers(len(edits))]()


def get_state(project):
    return project.marks.classes, project.get_thresholds(), project.marks.list_annotations()


@pytest.mark.parametrize('seed', range(4))
def test_totals_match_the_saved_files_after_random_edits_undos_and_restarts(tmp_path, seed):
    photos, rng, history = tmp_path / 'photos', np.random.default_rng(seed), []
    for index in range(2):
        write_scene(photos / f'{index}.png', scores=SCORES, seed=index)
    state, counts = ((), {}, ()), None
    for _ in range(4):
        with Project(photos) as project:
            assert get_state(project) == state
            assert (project.result() and project.result().counts()) == counts
            for _ in range(12):
                if history and rng.random() < 0.2:
                    edit, previous_state = history.pop()
                    project.log.undo(edit)
                    assert get_state(project) == previous_state
                else:
                    previous_state = get_state(project)
                    history.append(
                        (apply_random_edit(project, rng, rng.integers(1e9)), previous_state)
                    )
                if rng.random() < 0.3:
                    project.detect_in_viewport(project.pictures[rng.integers(2)])
            state, counts = get_state(project), count_by_brute_force(project) or None
            if counts:
                if project.result() is None:
                    project.search_all()
                project.save()
                assert read_saved_counts(project.directory) == project.result().counts() == counts
                assert sum(map(project.count_objects, project.pictures), Counter()) == Counter(
                    counts
                )
                csv_rows = (project.directory / 'result.csv').read_text().splitlines()[1:]
                assert len(csv_rows) == sum(counts.values())


def test_search_all_resumes_inside_an_image_after_a_restart(tmp_path):
    def cancel_past_half(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    path, fractions = write_scene(tmp_path / 'o.tif', MOSAIC_CENTERS, size=(1600, 1600)), []
    with Project(path) as project:
        annotate(project, MOSAIC_CENTERS[:1])
        with pytest.raises(KeyboardInterrupt):
            project.search_all(cancel_past_half)
        assert project.result() is None
    with Project(path) as project:
        project.search_all(fractions.append)
        assert project.result().counts() == {'car': len(MOSAIC_CENTERS)}
    assert ColorDetector.tile_count == 16
    assert fractions == sorted(fractions)
    assert fractions[0] > 0.5
    assert fractions[-1] == 1


def test_blocks_count_each_object_once_and_outlast_a_restart(tmp_path):
    path = write_scene(tmp_path / 'o.tif', MOSAIC_CENTERS, size=(1600, 1600))
    with Project(path) as project:
        annotate(project, MOSAIC_CENTERS[:1])
        project.detect_in_viewport(project.pictures[0], Window(0, 0, 300, 300))
        assert project.get_status(project.pictures[0]) == 'partial'
        project.detect_in_viewport(project.pictures[0])
    with Project(path) as project:
        assert project.get_status(project.pictures[0]) == 'current'
        assert project.count_objects(project.pictures[0]) == {'car': len(MOSAIC_CENTERS)}
        annotate(project, MOSAIC_CENTERS[1:2])
        assert project.get_status(project.pictures[0]) == 'stale'


def test_rename_threshold_and_restart_need_no_new_search(photos):
    with Project(photos) as project:
        (edit,) = annotate(project)
        project.search_all()
        tile_count = ColorDetector.tile_count
        project.marks.rename_class('car', 'truck')
        project.marks.set_threshold('truck', 0.95)
        assert project.result().counts() == {'truck': 1}
    with Project(photos) as project:
        project.marks.set_threshold('truck', None)
        assert project.is_searched
        assert project.result().counts() == {'truck': 40}
        assert ColorDetector.tile_count == tile_count
        project.log.undo(edit)
        assert project.get_detections(project.pictures[0]) == []
        assert project.result() is None


def test_corrupt_detection_store_is_rebuilt(photos):
    with Project(photos) as project:
        annotate(project)
    (project.directory / '.detections.sqlite').write_text('not a database' * 100)
    with Project(photos) as project:
        project.search_all()
    with Project(photos) as project:
        assert project.result().counts() == {'car': 40}


@pytest.mark.parametrize(('score_thr', 'expected'), [(0.6, 11), ({'CAR': 0.8, '*': 0.1}, 4)])
def test_score_thr_is_the_initial_threshold(tmp_path, score_thr, expected):
    with Project(write_scene(tmp_path / 'a.png', scores=SCORES), score_thr=score_thr) as project:
        annotate(project)
        project.search_all()
        assert project.result().counts() == {'car': expected}
        project.marks.set_threshold('car', 0.1)
        assert project.result().counts() == {'car': 20}
    with pytest.raises(InputError, match='score_thr must be between 0 and 1, got 2'):
        Project(tmp_path / 'a.png', score_thr=2)


def test_doubtful_orders_by_distance_from_the_threshold(tmp_path):
    with Project(write_scene(tmp_path / 'a.png', scores=SCORES)) as project:
        annotate(project)
        project.search_all()
        assert [box.center for _, box in project.doubtful(3)] == [
            GRID_CENTERS[i] for i in (6, 7, 5)
        ]


def test_fit_threshold_matches_numerical_integration():
    answers = [(0.5, False), (0.6, False), (0.75, True), (0.66, False), (0.7, True)]

    def compute_posterior(offset):
        probabilities = [special.expit(1.5 * (special.logit(s) - offset)) for s, _ in answers]
        likelihood = np.prod(stats.bernoulli.pmf([y for _, y in answers], probabilities))
        return likelihood * stats.norm.pdf(offset, special.logit(0.4))

    mean = integrate.quad(lambda offset: offset * compute_posterior(offset), -6, 6)[0]
    mean /= integrate.quad(compute_posterior, -6, 6)[0]
    assert fit_threshold(answers, 0.4) == pytest.approx(special.expit(mean), abs=0.006)


def test_save_refuses_to_replace_a_foreign_file(photos):
    with Project(photos) as project:
        annotate(project)
        project.search_all()
        (project.directory / 'report.html').write_text('mine')
        with pytest.raises(InputError, match='not written by mmfsuav'):
            project.save()
        assert (project.directory / 'report.html').read_text() == 'mine'


def test_video_with_a_frame_step_counts_tracks(tmp_path):
    with Project(write_panning_video(tmp_path / 'clip.mp4'), frame_step=2) as project:
        assert [image_ref.frame for image_ref in project.pictures] == [0, 4, 8]
        annotate(project)
        project.search_all()
        assert project.result().counts() == {'car': 20}
        assert 'result.txt' in [path.name for path in project.save()]


@pytest.mark.slow
def test_detect_command_reproduces_the_result_of_the_real_detector(
    tiny_backbone, survey, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    image = read_labels(survey / 'truth.json').images[0]
    with Project(survey / 'photos', tmp_path / 'work') as project:
        project.marks.add_class('thing')
        project.marks.put(project.pictures[0], 'thing', image.boxes[0].corners)
        project.detect_in_viewport(project.pictures[0])
        project.search_all()
        ((image_ref, box),) = project.doubtful()
        project.marks.put(image_ref, 'thing', box.corners, rejected=True, review_score=box.score)
        project.marks.set_threshold('thing', 0.2)
        project.save()
        main([*build_detect_command(project)[1:], '--out=work/again.json'])
    saved, again = (
        json.loads((tmp_path / f'work/{n}.json').read_text()) for n in ('result', 'again')
    )
    assert len(saved['annotations']) > 2
    assert saved == again

import numpy as np
import pytest
from project_helpers import GRID_CENTERS, annotate, write_photo_row, write_scene

from mmfsuav.apis import Project
from mmfsuav.apis.project.count_estimator import (
    CellCount,
    CellSampler,
    compute_cell_size,
    estimate_total,
)
from mmfsuav.errors import InputError
from mmfsuav.structures import AnnotatedImage, Box

CENTERS = [(30 + 60 * column, 30 + 60 * row) for row in range(10) for column in range(10)]


def answer_queries(project, count, centers=CENTERS):
    windows = []
    while len(windows) < count and (query := project.checks.ask('car', project.searched())):
        project.checks.answer(query, sum(query.window.contains_point(*c) for c in centers))
        windows.append(query.window)
    return windows


@pytest.fixture
def field(tmp_path):
    write_scene(tmp_path / 'field/first.png', CENTERS, size=(600, 600))
    with Project(tmp_path / 'field') as project:
        annotate(project, CENTERS[:1])
        project.search_all()
    return tmp_path / 'field'


def test_estimate_applies_only_to_the_sampled_images(field):
    with Project(field) as project:
        answer_queries(project, 10)
        estimate = project.checks.estimate('car')
        assert estimate.low <= 100 <= estimate.high
    second_path = write_scene(field / 'second.png', CENTERS, size=(600, 600), seed=1)
    with Project(field) as project:
        project.search_all()
        assert project.checks.estimate('car') is None
        assert '95% interval' not in project.save()[-1].read_text()
        answer_queries(project, 10)
        assert project.checks.estimate('car').total == pytest.approx(200, rel=0.1)
    second_path.unlink()
    (field / 'first.png').rename(field / 'renamed.png')
    with Project(field) as project:
        assert project.checks.estimate('car') == estimate


def test_clear_draws_new_cells(field):
    with Project(field) as project:
        samples = []
        for _ in range(3):
            samples.append(tuple(answer_queries(project, 5)))
            project.checks.clear('car')
        assert len(set(samples)) == 3


def test_ask_repeats_its_cell_until_it_is_answered_once(field):
    with Project(field) as project:
        query = project.checks.ask('car', project.searched())
        assert project.checks.ask('car', project.searched()) == query
        project.checks.answer(query, 4)
        with pytest.raises(InputError, match='already counted'):
            project.checks.answer(query, 4)


def test_all_cells_cover_each_image_once(photos):
    with Project(photos) as project:
        annotate(project)
        project.search_all()
        windows = answer_queries(project, 1000, GRID_CENTERS)
        assert sum(window.area for window in windows) == 2 * 400 * 300
        assert project.checks.estimate('car') == (40, 40, 40, len(windows))


def test_searched_refuses_overlapping_photos(tmp_path):
    with Project(write_photo_row(tmp_path / 'flight')) as project:
        annotate(project)
        project.search_all()
        with pytest.raises(InputError, match='overlapping photos'):
            project.searched()


def simulate_audit(rng, image_size, cluster_count, missed_count, cell_count):
    """Return the true total, and its estimate where the detector misses whole clusters."""
    cluster_centers = rng.uniform(0, image_size, (cluster_count, 1, 2))
    points = (cluster_centers + rng.normal(0, 45, (cluster_count, 30, 2))).clip(0, image_size - 1)
    detected = points[missed_count:].reshape(-1, 2)
    detected = detected[rng.random(len(detected)) < 0.85]
    boxes = tuple(Box('a', x - 10, y - 10, x + 10, y + 10, score=0.75) for x, y in detected)
    images = [AnnotatedImage('a', image_size, image_size, boxes)]
    sampler, counted = CellSampler(images, 'a', compute_cell_size(images, 'a')), []
    for _ in range(cell_count):
        cell = sampler.sample_cell(counted, rng)
        offsets = points - cell.window[:2]
        counted.append(CellCount(cell, ((offsets >= 0) & (offsets < cell.window[2:])).all(2).sum()))
    return 30 * cluster_count, estimate_total(counted)


@pytest.mark.parametrize(('image_size', 'cell_count'), [(1800, 20), (3000, 10)])
def test_interval_covers_the_total_when_whole_clusters_are_missed(image_size, cell_count):
    rng = np.random.default_rng(0)
    trials = [simulate_audit(rng, image_size, 9, 3, cell_count) for _ in range(120)]
    ratios = np.array([np.divide(estimate[:3], total) for total, estimate in trials])
    assert np.mean((ratios[:, 1] <= 1) & (ratios[:, 2] >= 1)) >= 0.9
    standard_error = ratios[:, 0].std() / np.sqrt(len(trials))
    assert ratios[:, 0].mean() == pytest.approx(1, abs=3 * standard_error)
    assert np.median(ratios[:, 2] - ratios[:, 1]) < 1.4

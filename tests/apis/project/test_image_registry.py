import json
import os
import shutil

import cv2
import pytest
from helpers import ROOT, write_image
from project_helpers import GRID_CENTERS, annotate, get_bbox, write_scene

from mmfsuav.apis import Project


@pytest.fixture
def annotated_photos(photos):
    """a.png has three annotations and a plot, and b.png has one annotation."""
    with Project(photos) as project:
        annotate(project, GRID_CENTERS[:3])
        annotate(project, index=1)
        project.plots.add(project.pictures[0], [(0, 0), (200, 0), (200, 150)])
    return photos


def count_by_file(project):
    return {ref.path.name: len(project.marks.list_annotations(ref)) for ref in project.pictures}


def write_format_1(directory, centers):
    entries = [{'mmfsuav_project': 1}, {'class/car': {'name': 'car', 'order': 1}}]
    for index, center in enumerate(centers):
        entry = dict(file='../photos/a.png', frame=None, name='car', rejected=False)
        entries.append({f'mark/{index}': dict(entry, corners=get_bbox(center))})
    directory.mkdir()
    (directory / 'project.jsonl').write_text('\n'.join(map(json.dumps, entries)))


@pytest.mark.parametrize(
    ('renames', 'expected'),
    [
        ([('a.png', 'z.png')], {'b.png': 1, 'z.png': 3}),
        ([('a.png', 'day1/a.png')], {'a.png': 3, 'b.png': 1}),
        ([('a.png', 'c.png'), ('b.png', 'a.png'), ('c.png', 'b.png')], {'a.png': 1, 'b.png': 3}),
    ],
)
def test_annotations_follow_renamed_images(annotated_photos, renames, expected):
    for old_name, new_name in renames:
        os.renames(annotated_photos / old_name, annotated_photos / new_name)
    with Project(annotated_photos) as project:
        assert count_by_file(project) == expected
        assert expected[project.plots.list_plots()[0].image_ref.path.name] == 3
        assert project.list_warnings() == []


@pytest.mark.parametrize('is_project_renamed', [False, True])
def test_annotations_follow_a_renamed_directory(annotated_photos, tmp_path, is_project_renamed):
    annotated_photos.rename(tmp_path / 'site')
    if is_project_renamed:
        (tmp_path / 'photos.mmfsuav').rename(tmp_path / 'site.mmfsuav')
    with Project(tmp_path / 'site') as project:
        assert count_by_file(project) == {'a.png': 3, 'b.png': 1}


def test_another_directory_does_not_adopt_an_orphaned_project(annotated_photos, tmp_path):
    shutil.rmtree(annotated_photos)
    with Project(write_scene(tmp_path / 'other/a.png', seed=5).parent) as project:
        assert project.directory.name == 'other.mmfsuav'


def test_reencoded_image_keeps_its_annotations(annotated_photos):
    path = annotated_photos / 'a.png'
    cv2.imwrite(path, cv2.imread(path), [cv2.IMWRITE_PNG_COMPRESSION, 9])
    with Project(annotated_photos) as project:
        assert count_by_file(project) == {'a.png': 3, 'b.png': 1}
        assert project.list_warnings() == []


@pytest.mark.parametrize('is_open', [False, True])
def test_replaced_image_is_named_and_counts_nothing(annotated_photos, is_open):
    if not is_open:
        write_scene(annotated_photos / 'a.png', [], seed=9)
    with Project(annotated_photos) as project:
        if is_open:
            project.search_all()
            write_scene(annotated_photos / 'a.png', [], seed=9)
        project.search_all()
        assert project.result().counts() == {'car': 20}
        assert project.count_by_plot() == []
        assert 'a.png has changed since it was annotated' in project.save()[-1].read_text()
    write_scene(annotated_photos / 'a.png')
    with Project(annotated_photos) as project:
        assert count_by_file(project) == {'a.png': 3, 'b.png': 1}


def test_missing_image_is_named(annotated_photos, caplog):
    (annotated_photos / 'a.png').unlink()
    with Project(annotated_photos) as project:
        assert 'a.png is missing' in caplog.text
        project.files.discard_file(project.files.list_issues()[0].file_id)
        assert project.list_warnings() == []


def test_accept_file_merges_old_and_new_annotations(annotated_photos):
    write_scene(annotated_photos / 'a.png', seed=9)
    with Project(annotated_photos) as project:
        annotate(project, GRID_CENTERS[-1:])
        assert count_by_file(project)['a.png'] == 1
        project.files.accept_file(project.files.list_issues()[0].file_id)
        assert count_by_file(project)['a.png'] == 4
        assert project.list_warnings() == []


def test_stored_format_1_migrates_whole(tmp_path):
    write_image(tmp_path / 'photos/a.png')
    (tmp_path / 'work').mkdir()
    stored_path = ROOT / 'tests/stored/project-v1.jsonl'
    shutil.copy(stored_path, tmp_path / 'work/project.jsonl')
    for image_name in ('a.png', 'renamed.png'):
        (tmp_path / 'photos/a.png').rename(tmp_path / 'photos' / image_name)
        with Project(tmp_path / 'photos', tmp_path / 'work') as project:
            assert project.marks.thresholds == {'car': 0.4}
            assert [(a.box.corners, a.rejected) for a in project.marks.list_annotations()] == [
                ((5, 5, 25, 20), False),
                ((50, 40, 70, 60), True),
            ]
            (plot_count,) = project.count_by_plot()
            assert (plot_count.plot.title, plot_count.counts['car']) == ('west', 1)
            assert project.checks.estimate('car') == (1, 1, 1, 1)
            assert project.list_warnings() == []
    assert (tmp_path / 'work/project.v1.jsonl').read_bytes() == stored_path.read_bytes()


def test_format_1_estimate_is_dropped_if_an_image_was_added(photos, tmp_path):
    write_image(photos / 'a.png')
    (tmp_path / 'photos.mmfsuav').mkdir()
    shutil.copy(ROOT / 'tests/stored/project-v1.jsonl', tmp_path / 'photos.mmfsuav/project.jsonl')
    with Project(photos) as project:
        assert project.checks.estimate('car') is None
        assert project.checks.is_outdated('car')


def test_format_1_follows_a_directory_that_was_renamed_before_migration(photos, tmp_path):
    write_format_1(tmp_path / 'site.mmfsuav', [*GRID_CENTERS[:3], GRID_CENTERS[0]])
    with Project(photos.rename(tmp_path / 'site')) as project:
        assert count_by_file(project) == {'a.png': 3, 'b.png': 0}
        assert 'a.png may have changed' in project.list_warnings()[0]


def test_format_1_names_an_orphaned_project(photos, tmp_path):
    write_format_1(tmp_path / 'photos.mmfsuav', GRID_CENTERS[:3])
    with Project(photos.rename(tmp_path / 'site')) as project:
        assert '--project photos.mmfsuav' in project.list_warnings()[0]


def test_format_1_names_an_image_modified_after_the_last_edit(photos, tmp_path):
    write_format_1(tmp_path / 'photos.mmfsuav', GRID_CENTERS[:3])
    os.utime(tmp_path / 'photos.mmfsuav/project.jsonl', (0, 0))
    for _ in range(2):
        with Project(photos) as project:
            assert 'a.png may have changed since it was annotated' in project.list_warnings()[0]

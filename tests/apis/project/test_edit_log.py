import json

import pytest
from helpers import limit_file_size
from project_helpers import GRID_CENTERS, annotate

from mmfsuav.apis import Project
from mmfsuav.errors import InputError


def list_bboxes(project):
    return [annotation.box.corners for annotation in project.marks.list_annotations()]


@pytest.mark.parametrize('free_bytes', [0, 1, 40, 200])
def test_apply_raises_on_a_short_write_and_changes_nothing(photos, free_bytes):
    with Project(photos) as project:
        annotate(project, GRID_CENTERS[:3])
        content, expected = project.log.path.read_bytes(), list_bboxes(project)
        with limit_file_size(len(content) + free_bytes), pytest.raises(OSError, match='jsonl'):
            annotate(project, GRID_CENTERS[3:4])
        assert list_bboxes(project) == expected
        assert project.log.path.read_bytes() == content
        annotate(project, GRID_CENTERS[4:5])
    with Project(photos) as project:
        assert list_bboxes(project) == [*expected, (350, 35, 370, 55)]


def test_read_log_skips_a_line_that_a_crash_truncated(photos):
    with Project(photos) as project:
        annotate(project)
    with project.log.path.open('a') as file:
        file.write('\n{"annotation/truncated": {"ima')
    with Project(photos) as project:
        annotate(project, GRID_CENTERS[1:2])
    with Project(photos) as project:
        assert len(list_bboxes(project)) == 2


def test_undo_keeps_an_entry_that_changed_again(photos):
    with Project(photos) as project:
        (edit,) = annotate(project)
        project.marks.put(project.pictures[0], 'car', (5, 5, 20, 20), id=next(iter(edit)))
        project.log.undo(edit)
        assert list_bboxes(project) == [(5, 5, 20, 20)]


def test_undo_keeps_a_class_that_another_client_has_used(photos):
    with Project(photos) as project:
        edit = project.marks.add_class('car')
        annotate(project)
        project.log.undo(edit)
        assert project.marks.support.annotation_set.counts() == {'car': 1}


def test_log_is_locked_until_closed(photos):
    with Project(photos) as project, pytest.raises(InputError, match='open in another'):
        Project(photos)
    with pytest.raises(InputError, match='closed'):
        project.marks.add_class('car')


@pytest.mark.parametrize(
    ('lines', 'message'),
    [
        ([{'mmfsuav_project': 99}], 'newer mmfsuav'),
        ([{'title': 'notes'}], 'not a project log'),
        ([{'mmfsuav_project': 2}, {'class/a': {'name': 'car'}}], 'corrupt entry'),
        ([{'mmfsuav_project': 1}, {'mark/a': {'name': 'car'}}], 'corrupt entry'),
    ],
)
def test_unreadable_log_is_refused_and_left_unchanged(photos, tmp_path, lines, message):
    path = tmp_path / 'project.jsonl'
    path.write_text(content := '\n'.join(map(json.dumps, lines)))
    for _ in range(2):  # The first refusal releases the lock.
        with pytest.raises(InputError, match=message):
            Project(photos, tmp_path)
    assert path.read_text() == content

import pytest
from project_helpers import GRID_CENTERS, annotate

from mmfsuav.apis import Project
from mmfsuav.errors import InputError

FIRST_BBOX = 100, 100, 140, 140


@pytest.fixture
def project(photos):
    with Project(photos) as project:
        project.marks.add_class('car')
        project.marks.add_class('Storage tank')
        yield project


@pytest.mark.parametrize(
    ('name', 'bbox', 'rejected', 'expected_count'),
    [
        ('car', (103, 102, 143, 142), False, 1),
        ('car', (110, 110, 130, 130), False, 1),  # Tighter.
        ('car', (85, 85, 160, 160), False, 1),  # Looser.
        ('car', FIRST_BBOX, True, 1),
        ('Storage tank', (101, 101, 141, 141), False, 1),
        ('car', (125, 100, 165, 140), False, 2),  # An overlapping neighbor.
        ('car', (100, 100, 112, 112), False, 2),  # A small object in the box's corner.
        ('car', (85, 85, 160, 160), True, 2),  # A wrong, loose box around the object.
        ('Storage tank', FIRST_BBOX, True, 2),
    ],
)
def test_put_keeps_one_annotation_for_each_object(project, name, bbox, rejected, expected_count):
    marks, image_ref = project.marks, project.pictures[0]
    marks.put(image_ref, 'car', FIRST_BBOX)
    edit = marks.put(image_ref, name, bbox, rejected)
    assert len(marks.list_annotations()) == expected_count
    assert marks.list_annotations()[-1].box.corners == bbox
    project.log.undo(edit)
    assert [annotation.box.corners for annotation in marks.list_annotations()] == [FIRST_BBOX]


@pytest.mark.parametrize('key', [None, 'annotation/from-client'])
def test_put_is_idempotent(project, key):
    assert project.marks.put(project.pictures[0], 'car', FIRST_BBOX, id=key)
    assert project.marks.put(project.pictures[0], 'car', FIRST_BBOX, id=key) == {}


def test_undo_cannot_stack_two_annotations(project):
    (first,) = annotate(project)
    removal = project.marks.remove(next(iter(first)))
    annotate(project)
    project.log.undo(removal)
    (annotation,) = project.marks.list_annotations()
    project.marks.remove(annotation.id)
    assert project.marks.list_annotations() == ()


@pytest.mark.parametrize('name', ['', 'x' * 81, 'negative', 'storage_TANK', 'DontCare', '*'])
def test_add_class_refuses_invalid_names(project, name):
    with pytest.raises(InputError, match='class'):
        project.marks.add_class(name)


def test_restore_class_works_after_a_restart_and_a_reuse_of_its_name(photos):
    with Project(photos) as project:
        annotate(project, GRID_CENTERS[:3])
        project.marks.remove_class('car')
        annotate(project, index=1)
    with Project(photos) as project:
        (key,) = project.marks.list_deleted_classes()
        project.marks.restore_class(key)
        counts = project.marks.support.annotation_set.counts()
    assert sorted(counts) == ['car', 'car 2']
    assert sorted(counts.values()) == [1, 3]

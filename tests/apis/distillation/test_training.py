"""`teach`, mostly with a tiny Siamese FCOS as the teacher."""

import itertools
import shutil
import time

import cv2
import numpy as np
import pytest
from helpers import limit_file_size, run_tool
from model_helpers import (
    EXAMPLES,
    QUERY,
    TINY_SIAMESE,
    extract_taught_model,
    read_file_tree,
)

from mmfsuav import Detector
from mmfsuav.apis import teach
from mmfsuav.apis.distillation import training
from mmfsuav.cli.main import main
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.images import read_image

TEACHER_ARGUMENTS = [f'--examples={EXAMPLES}', *(f'--{k}={v}' for k, v in TINY_SIAMESE.items())]


@pytest.fixture(scope='module')
def photos(tmp_path_factory):
    """Three rotations of the query image."""
    directory = tmp_path_factory.mktemp('photos')
    for turns in (1, 2, 3):
        cv2.imwrite(str(directory / f'{turns}.png'), np.rot90(read_image(QUERY), turns))
    return directory


@pytest.mark.slow
def test_teach_command_trains_student_that_detects_objects(dinov2, photos, tmp_path, capsys):
    main(['teach', str(photos), f'--examples={EXAMPLES}', f'--out={tmp_path}/a', '--steps=80'])
    assert 'Training for 80 steps' in capsys.readouterr().out
    directory = shutil.move(tmp_path / 'a', tmp_path / 'moved')
    (directory / 'config.py').write_text('raise SystemExit')  # loading must not run it
    assert Detector(directory)(QUERY).counts() == {'kind-a': 4, 'kind-b': 3}
    train, held_out = (
        {image.path.name for image in read_labels(directory / name).images}
        for name in ('model-labelled.json', 'model-labelled-held-out.json')
    )
    assert (len(train), len(held_out), train & held_out) == (3, 1, set())


@pytest.mark.slow
def test_teach_with_steps_is_independent_of_clock(photos, tmp_path, monkeypatch):
    teach(photos, EXAMPLES, tmp_path / 'a', steps=3, **TINY_SIAMESE)
    monkeypatch.setattr(time, 'monotonic', itertools.count(step=1000).__next__)
    teach(photos, EXAMPLES, tmp_path / 'b', steps=3, **TINY_SIAMESE)
    assert read_file_tree(tmp_path / 'a') == read_file_tree(tmp_path / 'b')


@pytest.mark.slow
def test_teach_with_minutes_stops_at_time_budget(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(time, 'monotonic', itertools.count(step=40).__next__)
    statuses = []
    options = dict(TINY_SIAMESE, minutes=1, status_callback=statuses.append)
    result = teach(photos, EXAMPLES, tmp_path / 'a', **options)
    assert result.train_tile_count == 2, 'the support crop, and one tile before the held-out one'
    assert statuses[-1] == 'Training for 18 s'


def test_teach_score_thr_decides_which_detections_are_objects(tmp_path, monkeypatch):
    monkeypatch.setattr(training, '_train_student', lambda cfg: stored_weights)
    stored_weights = Detector(extract_taught_model(tmp_path / 'stored')).model.state_dict()
    teach(QUERY, EXAMPLES, tmp_path / 'a', score_thr={'kind-a': 1, 'kind-b': 0.6}, **TINY_SIAMESE)
    _, query = read_labels(tmp_path / 'a/model-labelled.json', min_score=0).images
    # The teacher's best scores are 0.803, 0.796, 0.711 and 0.508, and 0.6 maps to 0.5.
    assert {box.name for box in query.boxes} == {'kind-b'}
    scores = [box.score for box in query.boxes[:4]]
    assert scores == pytest.approx([0.731, 0.722, 0.621, 0.407], abs=0.002)


@pytest.mark.parametrize('max_bytes', [20_000, pytest.param(2_000_000, marks=pytest.mark.slow)])
def test_teach_on_full_disk_keeps_previous_model(photos, tmp_path, max_bytes):
    """The smaller limit stops the first tile, and the larger one the weights."""
    directory = extract_taught_model(tmp_path / 'student')
    expected = read_file_tree(tmp_path)
    with limit_file_size(max_bytes), pytest.raises(SystemExit, match='File too large'):
        main(['teach', str(photos), f'--out={directory}', '--steps=1', *TEACHER_ARGUMENTS])
    assert read_file_tree(tmp_path) == expected


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(steps=0), 'steps must be a positive integer, got 0'),
        (dict(steps=1.5), 'got 1.5'),
        (dict(minutes=-1), 'minutes must be positive'),
        (dict(steps=5, minutes=1), 'not both'),
    ],
)
def test_teach_rejects_invalid_budget(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        teach(QUERY, EXAMPLES, tmp_path / 'a', **options)


@pytest.mark.slow
def test_train_script_continues_from_taught_model(tmp_path):
    directory = extract_taught_model(tmp_path / 'student')
    options = (
        '--work-dir',
        tmp_path / 'run',
        '--cfg-options',
        'train_cfg.minutes=None',
        'train_cfg.max_iters=2',
    )
    run_tool('train.py', directory / 'config.py', *options)
    assert len(Detector(directory, tmp_path / 'run/last.pth', score_thr=0.5)(QUERY)) == 7


def test_teach_replaces_previous_model_but_not_other_outputs(tmp_path, monkeypatch):
    directory = extract_taught_model(tmp_path / 'student')
    student = Detector(directory)
    student.survey(QUERY, directory / 'result.json')
    expected = (directory / 'result.json').read_bytes()
    monkeypatch.setattr(training, '_train_student', lambda cfg: student.model.state_dict())
    teach(QUERY, EXAMPLES, directory, **TINY_SIAMESE)
    assert (directory / 'result.json').read_bytes() == expected
    assert sorted(path.name for path in directory.glob('images/*.png')) == ['0001.png', '0002.png']

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import IntensityDetector, limit_file_size, paint_boxes, write_geotiff

from mmfsuav.cli.main import main
from mmfsuav.errors import InputError
from mmfsuav.fileio.output_manifest import (
    MANIFEST,
    DirectoryLayout,
    check_output,
    check_output_directory,
    compute_checksum,
    open_output_directory,
    open_output_file,
)
from mmfsuav.survey.runner import SurveyRunner

BOXES = [(0, 0, 20, 10), (90, 90, 130, 125)]
TILES = DirectoryLayout('tile', ('labels.json', 'images/*.png'))
MODEL = DirectoryLayout('teach', ('model.json', 'weights.bin'))
EXPORT = DirectoryLayout('export', ('export.json', 'weights.bin'))
COMMANDS = [
    ('learn --examples r.json --out out/a.safetensors', 'a.safetensors'),
    ('evaluate r.json r.json --plot out/a.png', 'a.png'),
    ('data check r.json --sheet out/a.jpg', 'a.jpg'),
    ('data convert r.json --out out/a.json', 'a.json'),
    ('data convert r.json --to coco-results --out out/a.json', 'a.json'),
    ('data convert r.json --to yolo --out out', 'data.yaml'),
    ('data convert r.json --to voc --out out', 'Annotations/ortho.xml'),
    ('data convert r.json --to labelme --out out', 'ortho.json'),
    ('data tile r.json --out out', 'labels.json'),
]


@pytest.fixture
def ortho(tmp_path, monkeypatch):
    pytest.importorskip('pyogrio')
    monkeypatch.chdir(tmp_path)
    planes = paint_boxes(BOXES, 200, 150).transpose(2, 0, 1)
    return write_geotiff(tmp_path / 'ortho.tif', planes, transform=(1, 0, 5e5, 0, -1, 5e6))


@pytest.fixture
def result_file(ortho):
    SurveyRunner([ortho], [Path('r.json')]).run(IntensityDetector())


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob('*')
        if path.is_file() and path.name != MANIFEST
    }


def write_file(path, content=b'content'):
    with open_output_file(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_directory(directory, layout, *names, content=b'content', overwrite=False):
    check_output_directory(directory, [], overwrite, layout)
    with open_output_directory(directory, layout, overwrite) as staging_directory:
        for name in names:
            (staging_directory / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).write_bytes(content)


def write_version_1_files(directory, *names):
    for path in map(directory.joinpath, names):
        path.parent.mkdir(exist_ok=True)
        path.write_text('old')
        with (path.parent / MANIFEST).open('a') as file:
            file.write('\n' + json.dumps([1, path.name, compute_checksum(path), False]))


@pytest.mark.parametrize('name', ['r.json', 'r.csv', 'r.geojson', 'r.html', 'ortho.tif.boxes.jpg'])
def test_survey_replaces_only_unmodified_outputs(ortho, name):
    directory, detector = ortho.parent, IntensityDetector()
    result_paths = [directory / f'r.{suffix}' for suffix in ('json', 'csv', 'geojson')]
    arguments = [directory], result_paths, directory / 'r.html', directory
    for _ in range(2):
        SurveyRunner(*arguments).run(detector)
    (directory / name).write_bytes(edited := (directory / name).read_bytes() + b' ')
    with pytest.raises(InputError, match=f'{name}: exists.*--overwrite'):
        SurveyRunner(*arguments)
    assert (directory / name).read_bytes() == edited
    SurveyRunner(*arguments, overwrite=True).run(detector)
    assert (directory / name).read_bytes() != edited


@pytest.mark.usefixtures('result_file')
@pytest.mark.parametrize(('command', 'name'), COMMANDS)
def test_command_replaces_only_its_unmodified_outputs(command, name):
    other_outputs = [Path('out', path) for path in ('result.json', 'report.html', 'day1/r.csv')]
    for path in other_outputs:
        write_file(path)
    for _ in range(2):
        main(command.split())
    output_path, user_path = Path('out', name), Path('out/notes.txt')
    output_path.write_text('edited')
    with pytest.raises(SystemExit, match=f'{output_path.name}: exists'):
        main(command.split())
    assert output_path.read_text() == 'edited'
    user_path.write_text('content')
    main([*command.split(), '--overwrite'])
    assert output_path.read_bytes() != b'edited'
    assert [path.read_text() for path in (user_path, *other_outputs)] == ['content'] * 4


@pytest.mark.usefixtures('result_file')
@pytest.mark.parametrize('command', [command for command, _ in COMMANDS])
def test_command_on_full_disk_keeps_earlier_output(command):
    main(command.split())
    expected = read_files(Path('out'))
    with limit_file_size(max(map(len, expected.values())) - 9), pytest.raises(SystemExit) as error:
        main(command.split())
    assert 'File too large' in str(error.value)
    assert read_files(Path('out')) == expected
    main(command.split())


def test_directory_rerun_deletes_only_its_stale_files(tmp_path):
    write_directory(tmp_path / 'day1', TILES, 'labels.json', 'images/a.png')
    write_directory(tmp_path, MODEL, 'model.json', 'weights.bin')
    write_directory(tmp_path, TILES, 'labels.json', 'images/a.png', 'images/b.png')
    expected = read_files(tmp_path).keys() - {'images/b.png'}
    write_directory(tmp_path, TILES, 'labels.json', 'images/a.png')
    assert read_files(tmp_path).keys() == expected
    assert len(expected) == 6


@pytest.mark.parametrize('version', [1, 2])
def test_directory_refuses_file_of_other_command_before_work(tmp_path, version):
    if version == 1:
        write_version_1_files(tmp_path, *MODEL.patterns)
    else:
        write_directory(tmp_path, MODEL, *MODEL.patterns)
    with pytest.raises(InputError, match=r'weights\.bin: exists.*`mmfsuav export`'):
        check_output_directory(tmp_path, [], False, EXPORT)
    write_directory(tmp_path, EXPORT, *EXPORT.patterns, content=b'new', overwrite=True)
    assert (tmp_path / 'weights.bin').read_bytes() == b'new'
    assert (tmp_path / 'model.json').exists()


def test_directory_collision_changes_no_file(tmp_path):
    write_directory(tmp_path, TILES, 'labels.json', 'images/a.png')
    write_file(tmp_path / 'images/b.png')
    expected = read_files(tmp_path)
    with pytest.raises(InputError, match=r'b\.png: exists'):
        write_directory(tmp_path, TILES, 'labels.json', 'images/b.png', content=b'new')
    assert read_files(tmp_path) == expected


def test_directory_of_version_1_is_replaced_by_its_command(tmp_path):
    other_names = 'result.json', 'day1/labels.json'
    write_version_1_files(tmp_path, 'labels.json', 'images/a.png', 'images/b.png', *other_names)
    write_directory(tmp_path, TILES, 'labels.json', 'images/a.png', content=b'new')
    new_files = dict.fromkeys(['labels.json', 'images/a.png'], b'new')
    assert read_files(tmp_path) == new_files | dict.fromkeys(other_names, b'old')


def test_directory_without_patterns_replaces_version_1_files_by_name(tmp_path):
    write_version_1_files(tmp_path, 'a.json', 'result.json')
    write_directory(tmp_path, DirectoryLayout('labelme'), 'a.json', content=b'new')
    assert read_files(tmp_path) == {'a.json': b'new', 'result.json': b'old'}


def test_failed_directory_leaves_nothing(tmp_path):
    with limit_file_size(100), pytest.raises(OSError, match='File too large'):
        write_directory(tmp_path / 'out', TILES, 'labels.json', content=bytes(200))
    assert list(tmp_path.iterdir()) == []


def test_manifest_survives_short_write(tmp_path):
    write_file(path := tmp_path / 'a.txt', b'old')
    max_bytes = (tmp_path / MANIFEST).stat().st_size + 20
    with limit_file_size(max_bytes), pytest.raises(OSError, match=r'a\.txt'):
        write_file(path, b'new')
    assert path.read_bytes() == b'old'
    write_file(tmp_path / 'b.txt')
    for name in ('a.txt', 'b.txt'):
        check_output(tmp_path / name, ('.txt',), [], overwrite=False)


@pytest.mark.parametrize('seed', range(5))
def test_random_runs_never_change_files_of_other_runs(tmp_path, seed):
    rng, files_by_run = np.random.default_rng(seed), {}
    for step in range(30):
        run = command, subdirectory = str(rng.choice(['a', 'b'])), str(rng.choice(['', 'x/']))
        names = rng.choice(['1', '2', '3', '4', 'x/1', 'x/2'], 2, replace=False).tolist()
        content = str(step).encode()
        try:
            write_directory(
                tmp_path / subdirectory, DirectoryLayout(command), *names, content=content
            )
        except InputError:
            pass
        else:
            files_by_run[run] = {subdirectory + name: content for name in names}
        expected = {name: data for files in files_by_run.values() for name, data in files.items()}
        assert read_files(tmp_path) == expected

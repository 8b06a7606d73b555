import json
import shutil

import numpy as np
import pytest
import shapely
from helpers import UTM, RedDetector, compute_reference_iou, write_geotiff
from pycocotools.coco import COCO
from survey_helpers import format_dji_xmp, save_photo

from mmfsuav.cli import detect
from mmfsuav.cli.main import main
from mmfsuav.datasets.synthetic.disc_scene import DiscScene
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.images import read_image


def run_command(line):
    main(line.split())


@pytest.fixture
def directory(survey, tmp_path, monkeypatch):
    shutil.copytree(survey, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def stub_detector(monkeypatch):
    monkeypatch.setattr(detect, '_build_detector', lambda *arguments: RedDetector())


@pytest.mark.slow
def test_detect_gives_the_same_result_with_saved_examples(directory, dinov2, capsys):
    options = '--score-thr 0.2'  # AP needs the low-confidence boxes too.
    run_command(
        f'detect photos --examples examples.json --out out/a.json --show-dir photos {options}'
    )
    run_command('learn --examples examples.json --out examples.safetensors')
    (directory / 'marked.png').unlink()
    run_command(f'detect photos --examples examples.safetensors --out out/b.json {options}')
    assert (directory / 'out/a.json').read_text() == (directory / 'out/b.json').read_text()
    assert len(list(directory.glob('photos/*.png.boxes.jpg'))) == 3

    result = COCO('out/a.json')
    annotations = result.loadAnns(result.getAnnIds(catIds=1))
    assert f'{len(annotations)}  kind-a' in capsys.readouterr().out
    assert all(0.2 < annotation['score'] <= 1 for annotation in annotations)

    run_command('evaluate out/a.json truth.json')
    (mean_row,) = (line for line in capsys.readouterr().out.splitlines() if '| mean' in line)
    assert float(mean_row.split('|')[-2]) > 85
    assert (directory / 'out/a.pr.png').is_file()


def test_detect_reports_an_unreadable_image_and_finishes(directory, stub_detector, capsys):
    (directory / 'photos/01.png').write_text('corrupt')
    with pytest.raises(SystemExit, match='1 of 3 files could not be read'):
        run_command('detect photos --examples examples.json --out a.json')
    assert '01.png: cannot be read' in capsys.readouterr().err
    assert len(COCO('a.json').imgs) == 2


def test_detect_exits_with_status_3_until_every_photo_is_located(directory, stub_detector, capsys):
    for index, pitch in enumerate((-90, -20)):
        pixels = DiscScene((320, 240), 4 + index, seed=index)(0)
        xmp = format_dji_xmp(pitch=pitch)
        save_photo(directory / f'flight/{index}.jpg', pixels, xmp, position=(100 * index, 0))
    command = 'detect flight --examples examples.json --out a.csv --report a.html'
    with pytest.raises(SystemExit) as exit_info:
        run_command(command)
    assert exit_info.value.code == 3
    summary = capsys.readouterr().out
    assert summary.startswith(
        '      4  disc\nnot in the total: boxes in unlocated photos:\n      5  disc\n'
    )
    for text in (summary, (directory / 'a.html').read_text()):
        assert '1 flight and 1 sensor' in text
        assert '1 photo not located (too oblique' in text
    run_command(f'{command} --pitch -90 --height 20 --fov 70')
    assert capsys.readouterr().out.startswith('      9  disc\n1 flight')


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ('photos --out examples.json', 'is an input too'),
        ('photos --out marked.png', r'\.json'),
        ('nowhere --out a.json', 'nowhere: no such file'),
        ('photos --out a.json --image-root photos', r'images\[0\]: .* does not exist'),
        ('photos --out a.json --model best', "one of default.*got 'best'"),
        ('photos --out a.json --score-thr 50', '50'),
        ('photos --out a.json --score-thr .4 --score-thr kind=.6', "unknown class 'kind'"),
        ('photos --out truth.json', '--overwrite'),
    ],
)
def test_detect_rejects_invalid_arguments_and_changes_no_file(
    directory, tiny_backbone, arguments, message
):
    contents = {path: path.read_bytes() for path in directory.glob('*.*')}
    with pytest.raises(SystemExit, match=message):
        run_command(f'detect --examples examples.json {arguments}')
    assert {path: path.read_bytes() for path in directory.glob('*.*')} == contents


def test_detect_keeps_an_annotation_file_among_the_examples(directory):
    shape = dict(label='a', shape_type='rectangle', points=[[1, 1], [40, 40]])
    content = json.dumps(dict(imagePath='00.png', shapes=[shape]))
    (directory / 'photos/00.json').write_text(content)
    with pytest.raises(SystemExit, match='was not written by mmfsuav'):
        run_command('detect photos --examples photos --out photos/00.json')
    assert (directory / 'photos/00.json').read_text() == content


@pytest.mark.slow
def test_detect_reads_a_layer_on_a_16_bit_geotiff_and_writes_a_layer(directory, dinov2):
    raw = pytest.importorskip('pyogrio.raw')
    (support_image,) = read_labels(directory / 'examples.json').images
    photos = read_labels(directory / 'truth.json').images
    mosaic = np.hstack([read_image(image.path) for image in (support_image, *photos)])
    planes = mosaic[..., ::-1].transpose(2, 0, 1).astype(np.uint16) * 16
    write_geotiff('ortho.tif', planes, transform=(1, 0, 0, 0, -1, 0))
    shapes = shapely.to_wkb([shapely.box(b.x1, -b.y1, b.x2, -b.y2) for b in support_image.boxes])
    names = np.array([box.name for box in support_image.boxes], object)
    raw.write('examples.gpkg', shapes, [names], ['class'], crs=UTM, geometry_type='Polygon')

    expected = [
        box.translate_by(336 * index, 0)
        for index, photo in enumerate(photos, start=1)
        for box in photo.boxes
        if box.name != 'other'
    ]
    run_command('detect ortho.tif --examples examples.gpkg --tile-size 400 --out result.gpkg')
    boxes = read_labels(directory / 'result.gpkg').images[0].boxes
    assert sum(box.marked for box in boxes) == 10
    detections = [box for box in boxes if box.x1 > 330]
    match_counts = [
        sum(a.name == b.name and compute_reference_iou(a[1:], b[1:]) > 0.5 for b in detections)
        for a in expected
    ]
    assert max(match_counts) == 1
    assert sum(match_counts) > 0.75 * max(len(expected), len(detections))

import json

import numpy as np
import pytest
from helpers import ROOT, sample_boxes, write_image
from PIL import ExifTags, Image
from safetensors import safe_open

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import load_examples, save_examples, write_coco
from mmfsuav.fileio.annotations.support_set import extract_support_set
from mmfsuav.fileio.images import read_image
from mmfsuav.label_tools import convert_labels
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box


def make_annotations(directory, boxes, size=(1500, 1200)):
    write_image(directory / 'a.bmp', size)
    classes = ('unused', *dict.fromkeys(box.name for box in boxes))
    return AnnotationSet(classes, [AnnotatedImage(directory / 'a.bmp', *size, tuple(boxes))])


def get_patch(pixels, box):
    x1, y1, x2, y2 = map(int, box.corners)
    return pixels[y1:y2, x1:x2].tobytes()


@pytest.mark.parametrize(('count', 'extent'), [(1, 1100), (5, 1100), (5, 100), (100, 1100)])
def test_saved_examples_contain_each_box_once(tmp_path, count, extent):
    bboxes = sample_boxes(np.random.default_rng(count), count, extent).round().tolist()
    boxes = [Box('车', *box) for box in bboxes]
    save_examples(
        tmp_path / 'a.safetensors', extract_support_set(make_annotations(tmp_path, boxes), 'here')
    )
    expected_patches = {get_patch(read_image(tmp_path / 'a.bmp'), box) for box in boxes}
    (tmp_path / 'a.bmp').unlink()

    examples = load_examples(tmp_path / 'a.safetensors')
    (image,) = examples.images
    patches = [
        get_patch(crop.pixels, image.boxes[index].translate_by(-crop.left, -crop.top))
        for crop in image.crops
        for index in crop.box_indices
    ]
    assert (examples.classes, image.boxes) == (('车',), tuple(boxes))
    assert sorted(patches) == sorted(expected_patches)
    assert sum(crop.pixels.size for crop in image.crops) <= 3 * 1500 * 1200


def test_negative_examples_are_not_a_class(tmp_path):
    boxes = [Box('Negative', 0, 0, 9, 9), Box('car', 20, 20, 30, 30), Box('Car', 40, 40, 50, 50)]
    boxes.append(Box('Background: CAR', 0, 40, 9, 50))
    examples = extract_support_set(make_annotations(tmp_path, boxes, (60, 60)), 'here')
    assert examples.classes == ('car',)
    assert [box.name for box in examples.images[0].boxes] == [
        'negative',
        'car',
        'car',
        'negative:car',
    ]
    with pytest.raises(InputError, match='here: has no example'):
        extract_support_set(make_annotations(tmp_path, boxes[:1], (60, 60)), 'here')
    with pytest.raises(InputError, match="unknown class 'cars'"):
        extract_support_set(
            make_annotations(tmp_path, [boxes[1], Box('negative:cars', 0, 0, 9, 9)], (60, 60)), ''
        )


def test_example_of_area_zero_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r'here: the car at \(5, 7\) in a.bmp has no size'):
        extract_support_set(
            make_annotations(tmp_path, [Box('car', 5, 7, 5, 20, True)], (60, 60)), 'here'
        )


def test_corrupt_and_newer_files_are_rejected(tmp_path, monkeypatch):
    path = tmp_path / 'a.safetensors'
    with monkeypatch.context() as context:
        context.setattr(
            'mmfsuav.fileio.annotations.support_serialization.EXAMPLES_FORMAT_VERSION', 99
        )
        save_examples(
            path,
            extract_support_set(make_annotations(tmp_path, [Box('a', 1, 1, 9, 9)], (60, 60)), ''),
        )
    with pytest.raises(InputError, match='newer mmfsuav'):
        load_examples(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match='corrupt'):
        load_examples(path)


def test_saved_examples_of_version_1_load():
    examples = load_examples(ROOT / 'tests/stored/examples-v1-tiny.safetensors')
    (image,) = examples.images
    boxes, pixels = image.boxes, image.crops[0].pixels
    assert examples.classes == ('car',)
    assert boxes == (
        Box('car', 1, 2, 5, 6),
        Box('negative', 0, 0, 1, 1),
        Box('car', 6, 6, 8, 8, True),
    )
    np.testing.assert_array_equal(pixels, np.arange(192).reshape(8, 8, 3))


def test_complete_flag_is_read_from_coco_labelme_and_python(tmp_path):
    annotations = make_annotations(tmp_path, [Box('car', 1, 1, 9, 9)], (60, 60))
    complete = annotations._replace(images=[annotations.images[0]._replace(complete=True)])
    write_coco(tmp_path / 'a.json', complete)
    convert_labels(complete, tmp_path / 'labelme', 'labelme')
    for examples in (
        load_examples(tmp_path / 'a.json'),
        load_examples(tmp_path / 'labelme'),
        load_examples(annotations, complete=[tmp_path / 'a.bmp']),
    ):
        assert examples.images[0].boxes[1:] == (Box('complete-area', 0, 0, 60, 60),)
    assert len(load_examples(annotations).images[0].boxes) == 1


def test_saved_examples_keep_keys_of_version_3(tmp_path):
    boxes = [
        Box('car', 1, 1, 9, 9, score=0.9, marked=True, track=3),
        Box('car', 20, 1, 29, 9, score=0.2),
        Box('car', 40, 1, 49, 9, ignored=True),
    ]
    support_set = extract_support_set(make_annotations(tmp_path, boxes, (60, 60)), '')
    save_examples(path := tmp_path / 'a.safetensors', support_set)
    with safe_open(path, 'np') as file:
        (entry,) = json.loads(file.metadata()['mmfsuav-examples'])['images']
    assert entry == dict(
        width=60,
        height=60,
        fingerprint=support_set.images[0].fingerprint,
        boxes=[
            ['car', 1, 1, 9, 9, False, 0.9, True, 3],
            ['car', 20, 1, 29, 9, True, 0.2, False, None],
            ['car', 40, 1, 49, 9, True, None, False, None],
        ],
        excerpts=[dict(left=0, top=0, pixels='png.0', rows=[0])],
        reviewed=False,
        resolution=None,
    )
    loaded_boxes = load_examples(path).images[0].boxes
    assert loaded_boxes == support_set.images[0].boxes
    flags = [(box.ignored, box.below_threshold) for box in loaded_boxes]
    assert flags == [(False, False), (False, True), (True, False)]


@pytest.mark.parametrize(
    ('size', 'stated_size', 'expected_gsd'),
    [
        ((400, 300), (400, 300), pytest.approx(0.144, abs=0.001)),
        ((150, 150), None, None),
        ((200, 150), (400, 300), None),
    ],
)
def test_gsd_is_kept_only_if_tags_match_image_size(tmp_path, size, stated_size, expected_gsd):
    """A 24 mm lens at 40 m covers a diagonal of 72.1 m, which is 500 px in the full photo."""
    exif = Image.Exif()
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    tags[ExifTags.Base.FocalLengthIn35mmFilm] = 24
    if stated_size:
        tags[ExifTags.Base.ExifImageWidth], tags[ExifTags.Base.ExifImageHeight] = stated_size
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: 'N', 2: (48, 0, 0), 3: 'E', 4: (9, 0, 0)})
    xmp = b'<rdf:Description drone-dji:RelativeAltitude="40" drone-dji:GimbalPitchDegree="-90"/>'
    write_image(tmp_path / 'a.jpg', size, exif=exif, xmp=xmp)
    support_set = load_examples({tmp_path / 'a.jpg': [('car', 10, 10, 40, 40)]})
    assert support_set.images[0].gsd == expected_gsd

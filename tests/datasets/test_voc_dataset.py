from collections import Counter

import numpy as np
import pytest
from helpers import make_voc_xml, write_image, write_nests
from mmdet.registry import DATASETS, TRANSFORMS

from mmfsuav.errors import InputError

PIPELINE = [dict(type=name) for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackDetInputs')]


def build_dataset(root, classes='nest', **options):
    options.update(data_root=str(root), classes=classes, pipeline=PIPELINE)
    return DATASETS.build(dict(type='VOCFolder', **options))


def get_image_ids(dataset):
    return {dataset.get_data_info(index)['img_id'] for index in range(len(dataset))}


def test_voc_dataset_keeps_tiny_boxes_and_separates_ignored_ones(tmp_path):
    write_image(tmp_path / 'a.bmp')
    objects = [('nest', 5, 6, 6, 7), ('nest', 1, 1, 9, 9, 1), ('DontCare', 2, 2, 8, 8)]
    (tmp_path / 'a.xml').write_text(make_voc_xml([*objects, ('tower', 1, 1, 50, 50)]))
    with pytest.raises(InputError, match=r"a\.xml:5: unknown class 'tower'"):
        build_dataset(tmp_path)
    sample = build_dataset(tmp_path, background_classes='Tower')[0]['data_samples']
    assert sample.gt_instances.bboxes.tensor.tolist() == [[5, 6, 6, 7]]
    assert sample.ignored_instances.labels.tolist() == [0, -1]
    shifted = build_dataset(tmp_path, background_classes=['tower'], one_based=True)[0][
        'data_samples'
    ]
    assert shifted.gt_instances.bboxes.tensor.tolist() == [[4, 5, 6, 7]]


def test_voc_dataset_split_without_lists_is_stable_when_images_are_added(tmp_path):
    write_nests(tmp_path, count=40)
    train, val = (get_image_ids(build_dataset(tmp_path, split=split)) for split in ('train', 'val'))
    assert (len(train & val), len(train | val)) == (0, 40)
    assert 6 <= len(val) <= 14
    write_nests(tmp_path, count=60)
    assert train <= get_image_ids(build_dataset(tmp_path, split='train'))
    assert val <= get_image_ids(build_dataset(tmp_path, split='val'))


def test_voc_dataset_loads_gray_images_with_three_channels(nests):
    assert build_dataset(nests)[0]['inputs'].shape == (3, 128, 128)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(classes=[]), 'must be non-empty'),
        (dict(classes=['nest', 'Nest']), 'no duplicates'),
        (dict(split='test'), 'no test.txt'),
    ],
)
def test_voc_dataset_rejects_invalid_arguments(nests, options, message):
    with pytest.raises(InputError, match=message):
        build_dataset(nests, **options)


def test_voc_dataset_reads_every_box_of_hit_uav(hit_uav):
    classes = ['Person', 'Car', 'Bicycle', 'OtherVehicle']
    dataset = build_dataset(hit_uav, classes, split='val')
    assert len(dataset) == 290
    entries = [e for index in range(290) for e in dataset.get_data_info(index)['instances']]
    text = ''.join(
        (hit_uav / f'Annotations/{name}.xml').read_text() for name in get_image_ids(dataset)
    )
    expected = {label: text.count(f'<name>{name}<') for label, name in enumerate(classes)}
    assert Counter(e['bbox_label'] for e in entries) == {**expected, -1: text.count('DontCare')}


def test_gaussian_noise_has_requested_std_and_saturates():
    noise = TRANSFORMS.build(dict(type='GaussianNoise', sigma_range=(8, 8), prob=1))
    gray, white = (noise(dict(img=np.full((99, 99, 3), v, np.uint8)))['img'] for v in (128, 255))
    assert (gray.mean(), gray.std()) == pytest.approx((128, 8), abs=0.15)
    assert white.dtype == np.uint8
    assert white.min() > 200

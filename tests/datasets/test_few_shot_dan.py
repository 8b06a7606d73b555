import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from helpers import make_demo_config, write_image
from mmdet.evaluation import CocoMetric
from mmengine.runner import Runner

from mmfsuav.datasets import FewShotDAN
from mmfsuav.datasets.utils import fill_missing_ids
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import DOTA_CLASSES

NWPU, DOTA = dict(format='nwpu'), dict(format='dota')


def build_dataset(scenes, subset, **options):
    sources = [dict(format='coco', train='train.json', test='test.json')]
    options = dict(sources=sources, novel_classes=['Novel 1', 'novel_2'], shots=3) | options
    return FewShotDAN(data_root=str(scenes), subset=subset, **options)


def count_targets(dataset):
    return Counter(box.name for tile in dataset.tiles for box in tile.boxes if not box.ignored)


def get_stems(dataset):
    return {tile.image.path.stem for tile in dataset.tiles}


def test_novel_classes_are_ignored_in_train_and_kept_in_test(scenes):
    train, test = build_dataset(scenes, 'train'), build_dataset(scenes, 'test')
    assert train.metainfo['novel_classes'] == ('novel-1', 'novel-2')
    assert set(count_targets(train)) == {f'base-{number}' for number in range(1, 9)}
    assert any(box.name == 'novel-1' for tile in train.tiles for box in tile.boxes)
    assert count_targets(test)['novel-1'] > 0


@pytest.mark.parametrize('tile_size', [None, 96])
def test_support_subset_has_exactly_k_deterministic_training_boxes(scenes, tmp_path, tile_size):
    tiling = dict(tile_size=tile_size, tile_overlap=40, tile_dir=tmp_path)
    supports = build_dataset(scenes, 'support', **tiling)
    assert count_targets(supports) == dict.fromkeys(supports.metainfo['classes'], 3)
    assert sum(len(supports[i]['instances']) for i in range(len(supports))) == 30
    assert all(stem.startswith('train') for stem in get_stems(supports))
    assert supports.tiles == build_dataset(scenes, 'support', **tiling).tiles
    assert supports.tiles != build_dataset(scenes, 'support', shot_seed=1, **tiling).tiles


def test_holdout_is_disjoint_from_train_and_support(scenes):
    train, test, supports = (
        get_stems(build_dataset(scenes, subset, holdout=0.25, shots=1))
        for subset in ('train', 'test', 'support')
    )
    assert (len(train), len(test)) == (30, 10)
    assert not test & (train | supports)
    assert all(stem.startswith('train') for stem in test)


def test_source_without_test_file_uses_default_holdout(scenes):
    options = dict(sources=[dict(format='coco', train='train.json')])
    train, test = (
        get_stems(build_dataset(scenes, subset, **options)) for subset in ('train', 'test')
    )
    assert (len(train), len(test), len(train | test)) == (32, 8, 40)
    assert len(get_stems(build_dataset(scenes, 'train', holdout=0, **options))) == 40


def test_excluded_classes_are_never_targets(scenes):
    for subset in ('train', 'test', 'support'):
        dataset = build_dataset(scenes, subset, excluded_classes=['base-1'])
        assert 'base-1' not in [*count_targets(dataset), *dataset.metainfo['classes']]


def test_episodes_are_query_positive_negative_triplets(scenes):
    dataset, classes = build_dataset(scenes, 'train'), set()
    for seed in range(200):
        query, positive, negative = dataset.episodes.sample_episode(seed)
        names = [
            {box.name for box in dataset.tiles[item.tile_index].boxes}
            for item in (query, positive, negative)
        ]
        assert query.class_name in names[0] & names[1]
        assert negative.class_name in names[2] - names[0]
        assert query.tile_index != positive.tile_index
        assert (query.group_index, positive.group_index, negative.group_index) == (0, 1, 1)
        classes |= {query.class_name, negative.class_name}
    assert classes == set(count_targets(dataset))


def load_first_batch(scenes, seed=0, epoch=0, **options):
    loader_cfg = dict(make_demo_config(scenes, 8).train_dataloader, **options)
    loader = Runner.build_dataloader(loader_cfg, seed=seed)
    loader.batch_sampler.sampler.set_epoch(epoch)
    batch = next(iter(loader))
    assert [sample.group_index for sample in batch['data_samples']] == [0, 1, 1, 0] * 2
    return torch.stack(batch['inputs'])


def test_batches_are_determined_by_seed_and_epoch(scenes):
    batch = load_first_batch(scenes)
    assert torch.equal(batch, load_first_batch(scenes))
    assert not torch.equal(batch, load_first_batch(scenes, epoch=1))
    assert not torch.equal(batch, load_first_batch(scenes, seed=1))


@pytest.mark.slow
def test_batches_are_independent_of_worker_count(scenes):
    assert torch.equal(load_first_batch(scenes), load_first_batch(scenes, num_workers=1))


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(novel_classes=['nvel-1']), "novel_classes: unknown class 'nvel-1'. Did you mean"),
        (
            dict(shots=500),
            r"'novel-1' has \d+ usable training boxes, fewer than shots=500.*train.json",
        ),
        (dict(shots=0), 'shots must be at least 1'),
        (dict(sources=[dict(format='kitti')]), "format must be .*, got 'kitti'"),
        (dict(sources=[dict(format='coco', train='none.json')]), 'none.json: no such file'),
        (dict(sources=[dict(format='coco', trian='a.json')]), 'trian'),
        (dict(sources=[dict(format='coco', train='test.json', test='test.json')]), 'is also in'),
        (dict(sources=[NWPU]), 'nwpu: no such'),
    ],
)
def test_dataset_rejects_invalid_arguments(scenes, options, message):
    with pytest.raises(InputError, match=message):
        build_dataset(scenes, 'train', **options)


def test_novel_class_without_boxes_raises(scenes, tmp_path):
    document = json.loads((scenes / 'train.json').read_text())
    document['categories'].append(dict(id=99, name='nest'))
    (tmp_path / 'a.json').write_text(json.dumps(document))
    sources = [dict(format='coco', train=tmp_path / 'a.json', image_root='.')]
    with pytest.raises(InputError, match="'nest' has no support"):
        build_dataset(scenes, 'train', sources=sources, novel_classes=['nest'])
    assert 'nest' not in build_dataset(scenes, 'train', sources=sources).metainfo['classes']


def test_rare_base_class_uses_all_its_boxes(scenes):
    counts = count_targets(build_dataset(scenes, 'train', novel_classes=[]))
    (common, max_count), *_, (rare, min_count) = counts.most_common()
    supports = count_targets(
        build_dataset(scenes, 'support', novel_classes=[common], shots=max_count)
    )
    assert (supports[common], supports[rare]) == (max_count, min_count)
    with pytest.raises(InputError, match='fewer than shots'):
        build_dataset(scenes, 'support', novel_classes=[], shots=max_count)


def write_renumbered_coco(source_path, output_path, category_order):
    """Copy a COCO file with sparse, descending image ids and permuted category ids."""
    document = json.loads(source_path.read_text())
    category_ids = {
        c['id']: 7 + 3 * category_order[i] for i, c in enumerate(document['categories'])
    }
    for category in document['categories']:
        category['id'] = category_ids[category['id']]
    for image in document['images']:
        image['id'] = 9000 - 11 * image['id']
    for annotation in document['annotations']:
        annotation['image_id'] = 9000 - 11 * annotation['image_id']
        annotation['category_id'] = category_ids[annotation['category_id']]
    output_path.write_text(json.dumps(document))
    return document


def evaluate_ground_truth(dataset, metric):
    """Pass the dataset's own boxes to ``metric`` as detections."""
    metric.dataset_meta = dataset.metainfo
    for info in map(dataset.get_data_info, range(len(dataset))):
        detections = dict(
            bboxes=torch.tensor([instance['bbox'] for instance in info['instances']]),
            labels=torch.tensor([instance['bbox_label'] for instance in info['instances']]),
            scores=torch.ones(len(info['instances'])),
        )
        shape = info['height'], info['width']
        metric.process(
            {}, [dict(img_id=info['img_id'], ori_shape=shape, pred_instances=detections)]
        )
    return metric.evaluate(len(dataset))


@pytest.mark.parametrize('uses_holdout', [False, True])
def test_test_subset_keeps_coco_image_and_category_ids(scenes, tmp_path, uses_holdout):
    train = write_renumbered_coco(scenes / 'train.json', tmp_path / 'train.json', range(10))
    test = write_renumbered_coco(scenes / 'test.json', tmp_path / 'test.json', range(9, -1, -1))
    paths = {subset: tmp_path / f'{subset}.json' for subset in ('train', 'test')}
    dataset = build_dataset(
        scenes,
        'test',
        sources=[dict(format='coco', image_root='.', **paths)],
        excluded_classes=['base-2'],
        holdout=0.25 if uses_holdout else None,
    )
    ann_file = str(paths['train' if uses_holdout else 'test'])
    evaluate_ground_truth(
        dataset, CocoMetric(ann_file, format_only=True, outfile_prefix=str(tmp_path / 'result'))
    )

    def get_keys(annotations):
        return sorted(
            (a['image_id'], a['category_id'], round(a['bbox'][0], 1)) for a in annotations
        )

    document, stems = train if uses_holdout else test, get_stems(dataset)
    image_ids = {i['id'] for i in document['images'] if Path(i['file_name']).stem in stems}
    (excluded_id,) = (c['id'] for c in document['categories'] if c['name'] == 'base-2')
    expected = [
        annotation
        for annotation in document['annotations']
        if annotation['image_id'] in image_ids and annotation['category_id'] != excluded_id
    ]
    assert len(expected) > 50
    assert get_keys(json.loads((tmp_path / 'result.bbox.json').read_text())) == get_keys(expected)
    metrics = evaluate_ground_truth(dataset, CocoMetric(ann_file))
    assert metrics['coco/bbox_mAP'] == 1


@pytest.mark.parametrize(
    ('ids', 'reserved_ids', 'expected'),
    [
        ([None] * 3, [], [0, 1, 2]),
        ([7, 'a', 0], [], [7, 'a', 0]),
        ([None, 0, 0, 2, None], [3], [1, 0, 4, 2, 5]),
    ],
)
def test_fill_missing_ids_keeps_unique_ids_and_replaces_others(ids, reserved_ids, expected):
    assert fill_missing_ids(ids, reserved_ids) == expected


def test_dota_source_reads_official_layout(tmp_path):
    for subset, stem in (('train', 'P0001'), ('val', 'P0002')):
        write_image(tmp_path / f'dota/{subset}/images/part1/{stem}.png')
        for directory in ('labelTxt', 'Task2_gt'):
            labels = tmp_path / f'dota/{subset}/labelTxt-v1.0/{directory}'
            labels.mkdir(parents=True)
            (labels / f'{stem}.txt').write_text('1 1 9 1 9 9 1 9 ship 0')
    options = dict(data_root=str(tmp_path), sources=[DOTA], shots=1)
    assert get_stems(FewShotDAN(subset='train', **options)) == {'P0001'}
    assert get_stems(FewShotDAN(subset='test', **options)) == {'P0002'}


def test_nwpu_source_follows_published_protocol(real_data):
    options = dict(data_root=str(real_data), sources=[NWPU], tile_size=None)
    train, test, supports = (FewShotDAN(subset=s, **options) for s in ('train', 'test', 'support'))
    assert (len(get_stems(train)), len(test)) == (487, 163)
    assert get_stems(supports) <= get_stems(train) - get_stems(test)
    assert set(count_targets(supports).values()) == {10}
    planes = {t.image.path.stem for t in supports.tiles if any(b.name == 'plane' for b in t.boxes)}
    assert planes <= {'001', '005', '079', '080', '012'}


def test_dota_and_nwpu_merge_into_dan(real_data, tmp_path):
    dataset = FewShotDAN(
        data_root=str(real_data),
        sources=[DOTA, NWPU],
        subset='train',
        novel_classes=['airplane', 'storage tank', 'vehicle'],
        tile_dir=tmp_path,
    )
    novel = {'plane', 'storage-tank', 'small-vehicle', 'large-vehicle'}
    assert set(dataset.metainfo['novel_classes']) == novel
    assert novel < set(dataset.metainfo['classes']) <= set(DOTA_CLASSES)
    assert not novel & set(count_targets(dataset))
    assert max(max(tile.window[2:]) for tile in dataset.tiles) == 640
    assert Path(dataset[0]['img_path']).is_file()

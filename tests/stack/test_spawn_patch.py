import json

import pytest
from helpers import run_tool
from mmengine.hub import get_config
from mmengine.runner import save_checkpoint


@pytest.mark.slow
@pytest.mark.parametrize('method', ['forkserver', 'spawn'])
def test_loader_workers_are_patched_with_upstream_config(method, scenes, tmp_path):
    cfg = get_config('mmdet::retinanet/retinanet_r18_fpn_1x_coco.py')
    annotation_path = scenes / 'test.json'
    class_names = [entry['name'] for entry in json.loads(annotation_path.read_text())['categories']]
    cfg.env_cfg.mp_cfg.mp_start_method = method
    cfg.test_dataloader.num_workers = 1
    dataset = cfg.test_dataloader.dataset
    dataset.update(data_root=str(scenes), ann_file='test.json', data_prefix=dict(img=''), indices=2)
    dataset.metainfo = dict(classes=class_names)
    dataset.pipeline[1].scale = 64, 64
    cfg.test_evaluator = dict(type='DumpDetResults', out_file_path=str(tmp_path / 'detections.pkl'))
    cfg.model.backbone.init_cfg = None
    cfg.model.bbox_head.update(stacked_convs=1)
    cfg.dump(tmp_path / 'upstream.py')
    save_checkpoint(dict(state_dict={}), str(tmp_path / 'none.pth'))
    run_tool(
        'test.py',
        tmp_path / 'upstream.py',
        tmp_path / 'none.pth',
        '--work-dir',
        tmp_path,
        fresh=True,
    )
    assert (tmp_path / 'detections.pkl').stat().st_size > 1000

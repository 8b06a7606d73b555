import pytest
import torch
from helpers import CONFIGS, load_config, set_dataset_options
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner


@pytest.mark.parametrize('path', sorted(CONFIGS.glob('*.py')), ids=lambda path: path.stem)
def test_config_trains_one_step_and_predicts(path, scenes, tmp_path):
    cfg = set_dataset_options(
        Config.fromfile(path),
        data_root=str(scenes),
        sources=load_config('demo').data.sources,
        novel_classes=['novel-1'],
        excluded_classes=[f'base-{number}' for number in range(3, 9)],
        shots=1,
        tile_size=96,
        tile_overlap=32,
        tile_dir=str(tmp_path),
    )
    train_batch, test_batch = (
        next(iter(Runner.build_dataloader(dict(loader, batch_size=1, num_workers=0))))
        for loader in (cfg.train_dataloader, cfg.test_dataloader)
    )
    model = MODELS.build(cfg.model)
    model.init_weights()
    initial_weight = model.bbox_head.predictor.weight.clone()
    optim_wrapper = build_optim_wrapper(model, dict(cfg.optim_wrapper, accumulative_counts=1))
    assert model.train_step(train_batch, optim_wrapper)['loss'].isfinite()
    assert not torch.equal(model.bbox_head.predictor.weight, initial_weight)
    with torch.no_grad():
        result = model.eval().test_step(test_batch)[0]
    assert result.class_names == ('base-1', 'base-2', 'novel-1', 'novel-2')
    assert result.pred_instances.bboxes.isfinite().all()


def test_dan_config_matches_paper():
    cfg = load_config('dan')
    assert cfg.train_dataloader.batch_size * cfg.optim_wrapper.accumulative_counts == 32
    assert (cfg.train_dataloader.dataset.tile_size, cfg.train_cfg.max_epochs) == (640, 80)


@pytest.mark.parametrize('scale', [0.8, 0.6, 0.4])
def test_resolution_config_scales_every_pipeline(scale):
    cfg = load_config(f'{scale}x_dan'.replace('.', 'p'))
    loaders = cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader
    for dataset in (cfg.model.supports, *(loader.dataset for loader in loaders)):
        assert [step.scale_factor for step in dataset.pipeline if step.type == 'Resize'] == [scale]


def test_data_root_follows_environment_variable(monkeypatch):
    for path in ('/some where', 'C:\\Users\\new\\1', "/Anne's/数据"):
        monkeypatch.setenv('MMFSUAV_DATA', path)
        assert load_config('nwpu').model.supports.data_root == path
    monkeypatch.delenv('MMFSUAV_DATA')
    assert load_config('nwpu').test_dataloader.dataset.data_root == 'data'

# Tests and fine-tunes the `default` head, on all the data. No class of NWPU VHR-10 is novel to it.
_base_ = './similarity-fcos_dinov2-s.py'

nwpu = dict(format='nwpu', root='nwpu')
data = dict(type='FewShotDAN', data_root='{{$MMFSUAV_DATA:data}}', sources=[nwpu], tile_size=None)
model = dict(
    supports=dict(data, _delete_=True, subset='support', pipeline=_base_.model.supports.pipeline),
    test_cfg=dict(score_thr=0.02),  # AP needs the low-confidence detections too
)

# For each directory of `wide/train`: its sampling weight, and the probability that a task treats
# all of its classes as one.
open_sets = {
    'apples': (1, 0),
    'aquarium': (2, 0.1),
    'beach-litter': (1, 0.7),
    'bolts-washers': (1, 0.1),
    'buildings-oam': (3, 0),
    'cement-bags': (0.7, 0),
    'chess-pieces': (1, 0.5),
    'climbing-holds': (1.2, 0.3),
    'coins-israel': (0.5, 0.9),
    'cones': (0.7, 0),
    'football': (1.2, 0.5),
    'glue-board-insects': (1, 0.6),
    'junkyard-cars': (1.5, 0),
    'letter-cubes': (0.4, 0),
    'mahjong': (0.8, 0.7),
    'meal-trays': (1, 0),
    'mushrooms': (1.2, 0),
    'nuts': (1, 0.4),
    'pcb-components': (1.5, 0),
    'pears': (1, 0),
    'potholes': (1.2, 0),
    'river-rescue': (0.7, 0),
    'runway-lights': (0.5, 0.6),
    'site-safety': (1.8, 0),
    'sticky-traps': (0.8, 0.4),
    'taco-litter': (1, 0.7),
    'tomatoes': (1.2, 0.4),
    'wild-flowers': (0.4, 0.3),
}
open_sources = [
    *(
        dict(format='any', train=f'wide/train/{name}/labels.json', weight=w, merge_probability=p)
        for name, (w, p) in open_sets.items()
    ),
    dict(format='voc', root='hit-uav', weight=3.5),
    dict(format='backgrounds', root='wide/backgrounds', weight=6),
]
research_sets = {
    'coco-no-people': 6,
    'pcb-defects': 0.7,
    'seeds': 0.7,
    'shelves': 0.5,
    'steel-defects': 0.6,
}
# The open sources appear twice: with small objects, and at the default sizes.
sources = [
    dict(nwpu, weight=7),
    dict(format='dota', root='dota', weight=1.5),
    dict(format='any', train='visdrone', weight=2),
    *(
        dict(format='any', train=f'wide/train/{name}/labels.json', weight=weight)
        for name, weight in research_sets.items()
    ),
    *(dict(source, weight=0.45 * source['weight']) for source in open_sources),
    *(
        dict(source, weight=1.4 * source['weight'], object_sizes=(24, 52))
        for source in open_sources
    ),
]
train_dataloader = dict(
    batch_size=2,  # episodes
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    batch_sampler=dict(type='EpisodeBatchSampler'),
    dataset=dict(
        type='ViewEpisodes',
        data_root=data['data_root'],
        sources=sources,
        tasks=2,
        episodes_per_epoch=1_000_000,
        cache=dict(
            groups=1000,
            backbone=_base_.model.backbone,
            data_preprocessor=_base_.model.data_preprocessor,
        ),
    ),
)
test_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(data, subset='test'),
)
test_evaluator = dict(type='FewShotMetric', mode='11points')
test_cfg = dict(type='TestLoop')

load_from = 'similarity-fcos_dinov2-s_default.safetensors'
train_cfg = dict(type='TimedTrainLoop', max_iters=1000)
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='ConvMuon', lr=0.0025, weight_decay=0.05),
    paramwise_cfg=dict(
        bias_decay_mult=0, custom_keys=dict(log_weights=dict(lr_mult=2, decay_mult=0))
    ),
    clip_grad=dict(max_norm=5),
)
default_hooks = dict(
    logger=dict(interval=100),
    checkpoint=dict(by_epoch=False, interval=250, filename_tmpl='last.pth', max_keep_ckpts=-1),
)
log_processor = dict(by_epoch=False, window_size=100)

# Tests and fine-tunes the `nwpu-paper` head, which sees none of these classes in any data set.
_base_ = './similarity-fcos_dinov2-s_default.py'

split = dict(novel_classes=['airplane', 'storage-tank', 'vehicle'])
model = dict(supports=split)
# These sources have vehicles under other names, or airplanes.
excluded = 'coco', 'hit-uav', 'junkyard', 'site-safety', 'visdrone'
sources = [source for source in _base_.sources if not any(map(str(source).count, excluded))]
train_dataloader = dict(dataset=dict(split, sources=sources))
test_dataloader = dict(dataset=split)

load_from = 'similarity-fcos_dinov2-s_nwpu-paper.safetensors'

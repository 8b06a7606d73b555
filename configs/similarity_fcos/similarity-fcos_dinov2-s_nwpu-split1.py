# Tests and fine-tunes the `nwpu-split1` head, which sees none of these classes in any data set.
_base_ = './similarity-fcos_dinov2-s_default.py'

split = dict(novel_classes=['airplane', 'baseball-diamond', 'tennis-court'])
model = dict(supports=split)
sources = [source for source in _base_.sources if 'coco' not in str(source)]  # it has airplanes
train_dataloader = dict(dataset=dict(split, sources=sources))
test_dataloader = dict(dataset=split)

load_from = 'similarity-fcos_dinov2-s_nwpu-split1.safetensors'

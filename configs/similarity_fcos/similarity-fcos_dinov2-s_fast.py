# The bundled `fast` head: `default`, fine-tuned for objects of 2 to 3 patches.
_base_ = './similarity-fcos_dinov2-s_default.py'

model = dict(bbox_head=dict(object_sizes=(32, 48)))
train_cfg = dict(max_iters=3400)

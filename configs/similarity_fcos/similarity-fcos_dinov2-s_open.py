# Trains a head from scratch, only on data with open licenses.
_base_ = './similarity-fcos_dinov2-s_default.py'

train_dataloader = dict(dataset=dict(sources=_base_.open_sources))

load_from = None
train_cfg = dict(max_iters=20_000)
optim_wrapper = dict(optimizer=dict(lr=0.004))

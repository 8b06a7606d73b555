# `common` without a feature cache, so that no episode repeats. It needs a GPU and many CPU cores.
_base_ = './similarity-fcos_dinov2-s_common.py'

train_dataloader = dict(batch_size=4, num_workers=8, dataset=dict(cache=None))

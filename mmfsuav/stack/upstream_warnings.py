"""Filters for warnings that mmdet's code causes, and that users cannot act on."""

import warnings


def install() -> None:
    warnings.filterwarnings('ignore', 'torch.meshgrid: in an upcoming release', UserWarning)
    warnings.filterwarnings('ignore', '`torch.cuda.amp.autocast', FutureWarning, r'mmdet\.')

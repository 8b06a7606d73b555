"""Importing this module installs every patch. It must precede any import of mmdet's models."""

from importlib import import_module

from mmfsuav.stack import (
    atomic_checkpoint,
    checkpoints,
    config_shortcuts,
    configs,
    cpu_amp,
    cpu_launcher,
    import_patches,
    mmcv_ext,
    spawn_patch,
    upstream_warnings,
)

import_patches.install()
upstream_warnings.install()
mmcv_ext.install()
checkpoints.install()
configs.install()
config_shortcuts.install()
cpu_amp.install()
cpu_launcher.install()
atomic_checkpoint.install()
spawn_patch.install()
# It imports mmdet's metrics, which need the ops above.
import_module('mmfsuav.stack.coco_ids').install()

"""ONNX export, quantization and runtime. Pre- and post-processing stay in Python."""

from mmfsuav.deploy.onnx_export import EXPORT_LAYOUT, write_export
from mmfsuav.deploy.runtime import WEIGHTS_FILE, attach_onnx_sessions

__all__ = ['EXPORT_LAYOUT', 'WEIGHTS_FILE', 'attach_onnx_sessions', 'write_export']

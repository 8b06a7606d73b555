"""Export a detector to ONNX."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from mmfsuav.apis.detector import Detector, PathLike, to_path_list
from mmfsuav.apis.few_shot_detector import FewShotDetector
from mmfsuav.apis.model_loading import is_few_shot_config, read_weights, resolve_model
from mmfsuav.deploy import EXPORT_LAYOUT, write_export
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import SupportImage, SupportSet
from mmfsuav.fileio.images import ArrayRaster, open_image
from mmfsuav.fileio.images.video import is_video
from mmfsuav.fileio.output_manifest import check_output_directory
from mmfsuav.inference import TileCallback
from mmfsuav.structures import Box, Window
from mmfsuav.structures.annotations import sample_evenly
from mmfsuav.survey.inputs import find_inputs

_MAX_CALIBRATION_IMAGES = 16
_CALIBRATION_CROP_SIZE = 1024
# The feature maps of these images differ in height and width at every stride up to 128.
_TRACE_SHAPES = (300, 420), (150, 130)


def export(
    model: PathLike | Config,
    weights: PathLike | None,
    out: PathLike,
    *,
    int8: bool = False,
    calibration: PathLike | Iterable[PathLike] = (),
    overwrite: bool = False,
) -> None:
    """Write the directory ``out``, which can then be passed as ``weights`` for the same ``model``.

    Args:
        model, weights: See ``Detector``. ``weights`` must not be an export.
        out: The output directory.
        int8: Whether to quantize all but the prediction layers.
        calibration: Typical images, or directories of them. Required for the int8 export of a
            convolutional model.
        overwrite: Whether to replace files of the same name that no export wrote.
    """
    cfg, checkpoint = resolve_model(model, weights)
    if checkpoint.is_dir():
        raise InputError(f'weights must be a checkpoint file to export, got directory {checkpoint}')
    output_directory = Path(out).expanduser()
    check_output_directory(output_directory, [checkpoint], overwrite, EXPORT_LAYOUT)
    calibration_paths = find_inputs(paths) if (paths := to_path_list(calibration)) else []
    calibration_paths = [path for path in calibration_paths if not is_video(path)]

    # The checkpoint is stored as it was read, so that loading the export migrates it the same way.
    state_dict, meta = read_weights(checkpoint)
    if checkpoint.suffix.lower() != '.safetensors':
        meta = {}  # training state, which need not be JSON
    noise = np.random.default_rng(0).integers(0, 256, (*_TRACE_SHAPES[0], 3), np.uint8)
    options: dict[str, Any] = dict(model=cfg, weights=checkpoint, device='cpu')
    if is_few_shot_config(cfg):
        # Class models are inputs of the subgraphs, so the examples are arbitrary.
        boxes = Box('a', 20, 20, 76, 76), Box('b', 150, 100, 206, 156)
        support_set = SupportSet(('a', 'b'), [SupportImage.from_array(noise, boxes)])
        detector: Detector = FewShotDetector(support_set, **options)
    else:
        detector = Detector(**options)
        meta['dataset_meta'] = dict(classes=detector.class_names)
    meta['score_thr'] = detector.default_score_thr
    detector.predictor.set_precision('float32')

    def predict(pixels: np.ndarray) -> None:
        detector.predict_raster(ArrayRaster(pixels), TileCallback())  # bypasses the feature cache

    trace_predictions = [
        partial(predict, noise[:height, :width]) for height, width in _TRACE_SHAPES
    ]
    calibration_predictions = [
        partial(predict, _read_center_crop(path))
        for path in sample_evenly(calibration_paths, _MAX_CALIBRATION_IMAGES)
    ]
    write_export(
        detector.model,
        state_dict,
        meta,
        output_directory,
        overwrite,
        trace_predictions,
        calibration_predictions if int8 else None,
    )


def _read_center_crop(path: Path) -> np.ndarray:
    with open_image(path) as raster:
        size = raster.width, raster.height
        window = Window.from_center(size[0] / 2, size[1] / 2, _CALIBRATION_CROP_SIZE, *size)
        return raster.read(window)

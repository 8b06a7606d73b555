"""Time several models in several runtimes, interleaved on the same images."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from terminaltables import AsciiTable
from tqdm import tqdm

from mmfsuav.apis.benchmark.model_specs import (
    UNTRAINED_BOX_LIMITS,
    ModelSpec,
    build_model_config,
    get_model_spec,
)
from mmfsuav.apis.benchmark.profiling import (
    count_gmac,
    measure_matmul_throughput,
    measure_peak_memory,
)
from mmfsuav.apis.benchmark.workload import Workload
from mmfsuav.apis.detector import Detector
from mmfsuav.apis.export import export
from mmfsuav.apis.few_shot_detector import FewShotDetector
from mmfsuav.apis.model_loading import is_few_shot_config
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import SupportSet
from mmfsuav.fileio.images import ArrayRaster, write_png
from mmfsuav.inference import TileCallback
from mmfsuav.stack.cpu_amp import has_bfloat16
from mmfsuav.structures import AnnotationSet
from mmfsuav.utils.devices import get_default_device
from mmfsuav.utils.memory import disable_malloc_trim

ONNX_RUNTIMES = ('onnx', 'int8')
RUNTIMES = ('float32', 'bfloat16', *ONNX_RUNTIMES)
_CALIBRATION_IMAGE_COUNT = 4
_IDLE_SECONDS = 0.03  # lets the previous model's threads stop spinning

type CountDetections = Callable[[np.ndarray], int]


class ModelTiming(NamedTuple):
    """The measurements of one model in one runtime.

    Attributes:
        gmac, peak_megabytes: Measured on the first image.
        setup_seconds: The time to fit the examples.
        seconds, box_counts: One entry for each image.
    """

    model: str
    spec: ModelSpec
    runtime: str
    gmac: float
    peak_megabytes: float
    setup_seconds: float
    seconds: list[float]
    box_counts: list[int]

    @property
    def mean_seconds(self) -> float:
        return statistics.mean(self.seconds)


class BenchmarkResult(NamedTuple):
    timings: list[ModelTiming]
    matmul_throughput: float  # GMAC/s in float32

    def format_table(self) -> str:
        """Return a text table of all measurements."""
        rows = [['model', 'runtime', 'ms', 'setup s', 'peak MB', 'GMAC', 'boxes']]
        for timing in self.timings:
            cells = (
                f'{1000 * timing.mean_seconds:.0f}',
                f'{timing.setup_seconds:.1f}',
                f'{timing.peak_megabytes:.0f}',
                f'{timing.gmac:.1f}',
                f'{statistics.mean(timing.box_counts):.0f}' if timing.spec.weights else '-',
            )
            rows.append([timing.model, timing.runtime, *cells])
        return str(AsciiTable(rows).table)

    def format_speedups(self) -> str:
        """Return a text table of each model's speedup over each baseline in the same runtime."""
        seconds = {(t.model, t.runtime): t.mean_seconds for t in self.timings if t.spec.is_baseline}
        baselines = list(dict.fromkeys(model for model, _ in seconds))
        rows = [['speedup of', 'runtime', *(f'vs {name}' for name in baselines)]]
        for timing in (timing for timing in self.timings if not timing.spec.is_baseline):
            ratios = (seconds[name, timing.runtime] / timing.mean_seconds for name in baselines)
            rows.append([timing.model, timing.runtime, *(f'{ratio:.2f}' for ratio in ratios)])
        return str(AsciiTable(rows).table)


def run_benchmark(
    labels: AnnotationSet,
    models: Sequence[str],
    runtimes: Sequence[str] = (),
    *,
    examples: SupportSet | None = None,
    size: tuple[int, int] | None = None,
    images: int = 10,
    classes: int = 3,
    proposals: int = 300,
    device: str | None = None,
) -> BenchmarkResult:
    """Time inference from decoded pixels to final boxes, with no feature cache.

    Args:
        labels: The annotated images, from which queries and examples are sampled.
        models: Keys of ``MODEL_SPECS``, or directories of taught models.
        runtimes: Items of ``RUNTIMES``. Defaults to float32, and bfloat16 if ``device`` has it.
        examples: The examples to use instead of sampled ones.
        size: The (width, height) to crop or pad the images to.
        images, classes: The number of images and of classes.
        proposals: The number of proposals of two-stage models.
        device: The torch device. Defaults to a GPU if one is available.
    """
    specs = {name: get_model_spec(name) for name in models}
    if unknown := [name for name in runtimes if name not in RUNTIMES]:
        raise InputError(f'runtimes must be among {", ".join(RUNTIMES)}, got {unknown[0]!r}')
    torch_device = torch.device(device or get_default_device())
    runtimes = list(dict.fromkeys(runtimes or RUNTIMES[: 1 + has_bfloat16(torch_device)]))
    workload = Workload.from_annotations(labels, size, images, classes, examples)
    entries: list[tuple[CountDetections, ModelTiming]] = []
    for name, spec in tqdm(specs.items(), 'Preparing', leave=False, disable=None):
        with tempfile.TemporaryDirectory() as directory:
            arguments = runtimes, workload, proposals, Path(directory), torch_device
            entries += _prepare_model(name, spec, *arguments)
    disable_malloc_trim()
    for count_detections, _ in entries:
        count_detections(workload.images[0])  # warmup
    for pixels in tqdm(workload.images, 'Timing', leave=False, disable=None):
        for count_detections, timing in entries:
            time.sleep(_IDLE_SECONDS)
            start_time = time.perf_counter()
            timing.box_counts.append(count_detections(pixels))
            timing.seconds.append(time.perf_counter() - start_time)
    timings = [timing for _, timing in entries]
    return BenchmarkResult(timings, measure_matmul_throughput(torch_device))


def _prepare_model(
    name: str,
    spec: ModelSpec,
    runtimes: Sequence[str],
    workload: Workload,
    proposal_count: int,
    directory: Path,
    device: torch.device,
) -> Iterator[tuple[CountDetections, ModelTiming]]:
    """Build a detector for each runtime, and take the measurements other than latency."""
    class_count = spec.class_count or workload.class_count
    random_weights_path = directory / 'random.safetensors'
    cfg, checkpoint = build_model_config(spec, class_count, proposal_count, random_weights_path)
    for index, pixels in enumerate(workload.images[:_CALIBRATION_IMAGE_COUNT]):
        write_png(directory / f'images/{index}.png', pixels)
    support_set = workload.build_support_set(class_count) if is_few_shot_config(cfg) else None
    build_detector: Any = partial(FewShotDetector, support_set) if support_set else Detector
    options = dict(device=str(device), tile_size=0, score_thr=None if spec.weights else 0)

    gmac = 0.0
    # Operations can be counted only in PyTorch, so a PyTorch runtime comes first.
    for runtime in dict.fromkeys(['float32'] * (runtimes[0] in ONNX_RUNTIMES) + [*runtimes]):
        weights = checkpoint
        if runtime in ONNX_RUNTIMES:
            weights, calibration = directory / runtime, directory / 'images'
            export(cfg, checkpoint, weights, int8=runtime == 'int8', calibration=calibration)
        detector = build_detector(model=cfg, weights=weights, **options)
        if not spec.weights:
            detector.predictor.box_limits = UNTRAINED_BOX_LIMITS
        if runtime not in ONNX_RUNTIMES:
            detector.predictor.set_precision(runtime)
            if detector.predictor is not detector.model:  # a raster predictor picks its own layout
                detector.model.to(memory_format=torch.channels_last)
        start_time = time.perf_counter()
        if support_set:
            detector.model.get_class_models()
        setup_seconds = time.perf_counter() - start_time
        count_detections = partial(_count_detections, detector)
        predict_first = partial(count_detections, workload.images[0])
        megabytes = measure_peak_memory(predict_first, device)
        gmac = gmac or count_gmac(predict_first)
        if runtime in runtimes:
            timing = ModelTiming(name, spec, runtime, gmac, megabytes, setup_seconds, [], [])
            yield count_detections, timing


def _count_detections(detector: Detector, pixels: np.ndarray) -> int:
    # A callback disables the feature cache, as in a survey.
    return len(detector.predict_raster(ArrayRaster(pixels), TileCallback()))

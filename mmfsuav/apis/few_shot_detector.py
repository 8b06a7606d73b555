"""Detect the classes of a few annotated examples, without training."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmfsuav.apis.detector import Detector, PathLike
from mmfsuav.apis.model_loading import is_few_shot_config, resolve_model
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import load_examples, save_examples
from mmfsuav.fileio.annotations.points import ObjectSize
from mmfsuav.fileio.annotations.support_loader import SupportSource
from mmfsuav.fileio.images import Raster
from mmfsuav.inference import override_with_annotations
from mmfsuav.structures import Boxes


class FewShotDetector(Detector):
    """Detects objects like the examples. Call it on one image, or use ``survey`` for many.

    Args:
        examples, image_root, complete, object_size, class_field: See ``set_examples``.
        model: A bundled model's name, or the config of a few-shot detector.
        weights: A checkpoint, or a directory from ``mmfsuav export``. Required for a config.
        options: Keyword arguments of ``Detector``.
    """

    def __init__(
        self,
        examples: SupportSource,
        *,
        image_root: PathLike | None = None,
        complete: bool | Collection[PathLike] = False,
        object_size: ObjectSize = None,
        class_field: str | None = None,
        model: PathLike | Config = 'default',
        weights: PathLike | None = None,
        **options: Any,
    ) -> None:
        reader_options: Any = dict(
            complete=complete, object_size=object_size, class_field=class_field
        )
        self.examples = load_examples(examples, image_root, options.get('bands'), **reader_options)
        cfg, weights = resolve_model(model, weights, is_few_shot=True)
        if not is_few_shot_config(cfg):
            source = cfg.filename if isinstance(model, Config) else model
            raise InputError(
                f'model {source} detects fixed classes and takes no examples; '
                'omit --examples, or pass a few-shot model'
            )
        super().__init__(cfg, weights, **options)

    def set_examples(
        self,
        examples: SupportSource,
        *,
        image_root: PathLike | None = None,
        complete: bool | Collection[PathLike] = False,
        object_size: ObjectSize = None,
        class_field: str | None = None,
    ) -> None:
        """Replace the examples. Cached features of unchanged examples and images are reused.

        Args:
            examples: An annotation file of any format, a file from ``save_examples``, or a mapping
                from each image to its annotations as (class, x1, y1, x2, y2) or (class, x, y).
            image_root: The directory that the annotations' image paths are relative to, if not
                that of the annotation file. For a vector layer, the image that it annotates.
            complete: The images in which every object is annotated, or True for all images.
            object_size: The size of point annotations, in pixels or as text such as '2.5m'.
            class_field: The field of a vector layer or table that holds the class name.
        """
        reader_options: Any = dict(
            complete=complete, object_size=object_size, class_field=class_field
        )
        support_set = load_examples(examples, image_root, self.bands, **reader_options)
        self._set_class_names(support_set.classes)
        self.examples = support_set
        self.model.set_examples(support_set)

    def save_examples(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a ``.safetensors`` file that replaces the annotation file and its images."""
        save_examples(Path(path).expanduser(), self.examples, overwrite)

    @property
    def sources(self) -> tuple[Path, ...]:
        return self.checkpoint, *self.examples.sources

    @property
    def fingerprint(self) -> str:
        settings = self._settings, self.examples.compute_digest()
        return hashlib.sha256(ascii(settings).encode()).hexdigest()

    def _apply_annotations(self, detections: Boxes, raster: Raster) -> Boxes:
        return override_with_annotations(detections, raster, self.examples)

    def _initialize_classes(self, cfg: Config, meta: dict[str, Any]) -> None:
        self.set_examples(self.examples)

"""Test-time flipping, for ``tools/test.py --tta``."""

from mmdet.models.test_time_augs import DetTTAModel
from mmdet.registry import MODELS
from mmdet.structures import SampleList


@MODELS.register_module()
class FlipTTAModel(DetTTAModel):
    """A ``DetTTAModel`` that keeps the ground truth of the unflipped augmentation.

    mmdet keeps that of the first augmentation, which its default pipeline flips.
    """

    def merge_preds(self, data_samples_list: list[SampleList]) -> SampleList:
        ordered = [sorted(samples, key=lambda sample: sample.flip) for samples in data_samples_list]
        return super().merge_preds(ordered)

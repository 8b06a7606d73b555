"""mAP of base and novel classes."""

from mmdet.registry import METRICS

from mmfsuav.evaluation.detection_metric import DetectionMetric


@METRICS.register_module()
class FewShotMetric(DetectionMetric):
    """:class:`DetectionMetric`, with the mean AP of the base and of the novel classes too."""

    default_prefix = 'few_shot'

    def get_class_groups(self) -> dict[str, list[str]]:
        """Return the dataset's base and novel classes."""
        classes, novel_classes = (
            self.dataset_meta['classes'],
            self.dataset_meta.get('novel_classes', ()),
        )
        return dict(
            base=[name for name in classes if name not in novel_classes],
            novel=[name for name in classes if name in novel_classes],
        )

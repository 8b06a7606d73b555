"""The Siamese FCOS detector."""

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor

from mmfsuav.models.common import ExportSubgraph
from mmfsuav.models.common.few_shot_detector import BaseFewShotDetector


@MODELS.register_module()
class SiameseFCOS(BaseFewShotDetector[Tensor]):
    """A few-shot detector that matches query features against one target model per class.

    Support and query images share the backbone, the neck and the embedding layer.
    """

    def fit(self) -> Tensor:
        """Fit one target model per class to the support set.

        Returns:
            The target models, shape (K, C, S, S).
        """
        supports = []
        for index in range(len(self.supports)):
            collated = {key: [value] for key, value in self.supports[index].items()}
            batch = self.data_preprocessor(collated, False)
            feats = self.extract_feat(batch['inputs'])
            embedding = self.bbox_head.embed_features(feats)
            supports.append(
                self.bbox_head.pack_support_images(feats[0], embedding, batch['data_samples'])
            )
        self.check_support_labels(label for image in supports for label in image.labels[0].tolist())
        classes = torch.arange(len(self.class_names), device=self.device)
        return self.bbox_head.test_model_builder(supports, classes)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Detect the support set's classes in a batch of images.

        Args:
            batch_inputs: Normalized images, shape (B, 3, H, W).
            batch_data_samples: The images' meta information.
            rescale: Whether to return boxes in the coordinates of the original images.

        Returns:
            ``batch_data_samples``, with ``pred_instances`` set.
        """
        head, target_models = self.bbox_head, self.get_class_models()
        batch_candidates = head.predict_candidates(self.extract_feat(batch_inputs), target_models)
        results = [
            head.apply_nms(head.clip_and_rescale_boxes(candidates, sample.metainfo, rescale))
            for candidates, sample in zip(batch_candidates, batch_data_samples, strict=True)
        ]
        return self.add_pred_to_datasample(batch_data_samples, results)

    def list_subgraphs(self) -> dict[str, ExportSubgraph]:
        """Return the parts that ``mmfsuav export`` writes as ONNX files, by stored name."""
        return dict(
            backbone=ExportSubgraph(self, 'extract_feat', 'static'),
            head=ExportSubgraph(self.bbox_head, 'compute_attention', 'hidden'),
        )

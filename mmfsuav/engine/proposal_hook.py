"""Collection of RPN proposals, which a two-stage detector's results omit."""

from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmdet.structures.bbox import scale_boxes
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from mmengine.structures import InstanceData

from mmfsuav.visualization.recall_curves import parse_recall_curve, plot_recall


@HOOKS.register_module()
class ProposalHook(Hook):
    """Add ``pred_proposals`` to each validation or test sample, and plot the proposal recall."""

    def before_val(self, runner: Runner) -> None:
        if (head := _get_rpn_head(runner)) is None:
            return

        def predict(x: Any, samples: list[Any], rescale: bool = False) -> list[InstanceData]:
            results = type(head).predict(head, x, samples, rescale=rescale)
            for sample, proposals in zip(samples, results, strict=True):
                factors = (1, 1) if rescale else tuple(1 / s for s in sample.scale_factor)
                boxes = scale_boxes(proposals.bboxes, factors)
                sample.pred_proposals = InstanceData(bboxes=boxes, scores=proposals.scores)
            return results

        head.predict = predict

    def after_val(self, runner: Runner) -> None:
        if (head := _get_rpn_head(runner)) is not None:
            del head.predict

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        if curve := parse_recall_curve(metrics or {}):
            name = Path(runner.work_dir).name
            plot_recall({name: curve}, Path(runner.log_dir) / 'proposal_recall.png')

    before_test, after_test, after_test_epoch = before_val, after_val, after_val_epoch


def _get_rpn_head(runner: Runner) -> Any:
    model = runner.model.module if is_model_wrapper(runner.model) else runner.model
    return getattr(model, 'rpn_head', None)

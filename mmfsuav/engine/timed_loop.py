"""Training for a budget of time or of iterations, with a built-in learning rate schedule."""

import math
import time
from typing import Any

from mmdet.registry import LOOPS
from mmengine.dist import broadcast_object_list
from mmengine.runner import IterBasedTrainLoop

from mmfsuav.errors import InputError
from mmfsuav.stack.resume_patch import reseed_dataloader_on_resume

_ELAPSED_KEY = 'seconds_trained'
_UNBOUNDED_ITERS = 10**9


@LOOPS.register_module()
class TimedTrainLoop(IterBasedTrainLoop):
    """Train for ``minutes`` or for ``max_iters``. A resumed run gets the remainder of the budget.

    The loop sets the learning rate, so it takes no ``param_scheduler``: the rate rises linearly
    during warmup, and then decays linearly to 0.

    Args:
        runner: The runner.
        dataloader: The training data loader, or its config.
        minutes: The total training time. It takes precedence over ``max_iters``.
        max_iters: The total iteration count. With this budget, the weights do not depend on the
            speed of the machine.
        warmup: The fraction of the budget that warmup takes.
        pause_after: Minutes after which this run saves a checkpoint and stops, to be resumed.
        val_interval: Iterations between validations. The last iteration always validates.
    """

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        minutes: float | None = None,
        max_iters: int | None = None,
        warmup: float = 0.03,
        pause_after: float = math.inf,
        val_interval: int = _UNBOUNDED_ITERS,
        **kwargs: Any,
    ) -> None:
        budget = max_iters if minutes is None else minutes
        if budget is None or budget <= 0 or not 0 < warmup < 1:
            raise InputError(
                'TimedTrainLoop requires minutes > 0 or max_iters > 0, and 0 < warmup < 1; got '
                f'minutes={minutes}, max_iters={max_iters}, warmup={warmup}'
            )
        super().__init__(runner, dataloader, _UNBOUNDED_ITERS, val_interval=val_interval, **kwargs)
        self.seconds = math.inf if minutes is None else 60 * minutes
        self.total_iters = int(budget) if minutes is None else _UNBOUNDED_ITERS
        self.warmup = warmup
        self._stop_seconds = self._pause_seconds = 60 * pause_after
        self._start_time: float | None = None
        self._first_step_start: float | None = None

    def run(self) -> Any:
        if self.runner.param_schedulers:
            raise InputError('TimedTrainLoop sets the learning rate; remove param_scheduler')
        self._stop_seconds = min(self._get_recorded_seconds() + self._pause_seconds, self.seconds)
        if self.is_finished:
            self._max_iters = self._iter
        if self._iter:
            reseed_dataloader_on_resume(self)
        return super().run()

    @property
    def max_iters(self) -> int:
        """The estimated iteration count. The logger reads it before ``run_iter`` has one."""
        if self._max_iters < _UNBOUNDED_ITERS or self._first_step_start is None:
            return min(self._max_iters, self.total_iters)
        step_seconds = time.perf_counter() - self._first_step_start
        return int(min(self._iter + 2 + self._stop_seconds / step_seconds, self.total_iters))

    @property
    def is_finished(self) -> bool:
        return self._get_recorded_seconds() >= self.seconds or self._iter >= self.total_iters

    def run_iter(self, data_batch: Any) -> None:
        elapsed = self._measure_elapsed_seconds()
        self._first_step_start = self._first_step_start or time.perf_counter()
        # The estimate is for the logger, and makes the last step save and validate.
        if elapsed >= self._stop_seconds:
            remaining_iters = 1.0
        elif self._iter and elapsed:
            remaining_iters = 2 + (self._stop_seconds - elapsed) * self._iter / elapsed
        else:
            remaining_iters = math.inf
        self._max_iters = int(min(self._iter + remaining_iters, self.total_iters))
        self.runner.message_hub.update_info(_ELAPSED_KEY, elapsed)

        if math.isfinite(self.seconds):
            progress = min(elapsed / self.seconds, 1)
        else:
            progress = self._iter / self.total_iters
        factor = min(progress / self.warmup, (1 - progress) / (1 - self.warmup))
        for group in self.runner.optim_wrapper.param_groups:
            group['lr'] = factor * group.setdefault('initial_lr', group['lr'])
        super().run_iter(data_batch)

    def _get_recorded_seconds(self) -> float:
        # Runners with the same name share a message hub, which may hold another run's value.
        return self.runner.message_hub.get_info(_ELAPSED_KEY, 0.0) if self._iter else 0.0

    def _measure_elapsed_seconds(self) -> float:
        now = time.monotonic()
        if self._start_time is None:
            self._start_time = now - self._get_recorded_seconds()
        elapsed = [now - self._start_time]
        broadcast_object_list(elapsed)  # all ranks must stop at the same step
        return elapsed[0]

"""A Hydra callback that logs each run of `fewbits train` to TensorBoard. From this folder:

fewbits train data=mnist-sample +hydra.callbacks.board._target_=tracker.Board
"""

from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig
from torch.utils.tensorboard import SummaryWriter


class Board(Callback):
    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        """A job returns what its metrics.json holds, and its `folder`."""
        if job_return.status is not JobStatus.COMPLETED:
            return
        with SummaryWriter(job_return.return_value["folder"]) as board:
            board.add_scalar("weight_bits", config.quant.weight_bits)
            for figures in job_return.return_value["history"]:
                for name in ("train_loss", "loss"):
                    board.add_scalar(name, figures[name], figures["epoch"])

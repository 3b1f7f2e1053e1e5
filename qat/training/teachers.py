"""The teacher of `fb.train`: a module, an ONNX model or an earlier run, as a function from raw inputs to scores."""

import hashlib
import os
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray
from torch import nn

from fewbits_base.arrays import Shape
from fewbits_base.errors import FewbitsError
from fewbits_base.extras import require_extra
from fewbits_base.files import PathLike, reading
from fewbits_base.readers.arrays import arranged
from fiw.real.channels import by_channel
from fiw.real.floatnet import Floats, ScaleShift
from qat.export.layouts import Layout
from qat.importing import trace
from qat.importing.graph import Runtime
from qat.importing.modules import copy_of, digest
from qat.training.errors import ConfigError
from qat.training.from_config import teacher_from_run
from qat.training.job import Job
from qat.training.trainer import Teacher, calibration_sample

_LEAST_CHANCE = 1e-7  # about as near as float32 comes to 1


def is_run(teacher: object) -> TypeGuard[PathLike]:
    """Whether a teacher is the folder of a run."""
    return isinstance(teacher, str | os.PathLike) and not _is_onnx(teacher)


def identity_of(teacher: Any) -> str:
    """What tells one teacher from another, when a run resumes."""
    if isinstance(teacher, nn.Module):
        return digest(teacher)
    if not _is_onnx(teacher):
        return str(teacher)
    if hasattr(teacher, "SerializeToString"):
        return hashlib.sha256(teacher.SerializeToString()).hexdigest()
    with reading(teacher) as file:
        return hashlib.sha256(file.read()).hexdigest()


def teacher_from(teacher: Any, normalise: ScaleShift, layout: Layout, job: Job) -> Teacher | None:
    """A module gets what the student does: normalised inputs in `layout`. Probabilities are taken back to scores."""
    if teacher is None:
        return None
    if "teacher" in job.earlier:
        return teacher_from_run(job)
    run, shape = _runtime(teacher, layout.shape, job)

    def scores(raw: NDArray[Any]) -> Floats:
        scale, shift = (by_channel(values, raw.ndim - 1) for values in (normalise.scale, normalise.shift))
        x = layout.from_channels_first(raw * scale + shift)
        try:
            return run(arranged(x, shape, "the data")).reshape(len(raw), job.data.outputs)
        except (RuntimeError, AttributeError, ValueError, FewbitsError) as error:
            raise ConfigError(f"the teacher fails ({error}); give it the student's inputs and outputs") from error

    sample = scores(calibration_sample(job.data, job.settings).x)
    if job.data.task == "regression" or sample.min() < 0 or sample.max() > 1:
        return scores
    is_softmax = job.data.task == "classes" and np.allclose(sample.sum(axis=1), 1, atol=1e-3)
    return lambda raw: _logits(scores(raw), is_softmax=is_softmax)


def _is_onnx(teacher: object) -> bool:
    is_file = isinstance(teacher, str | os.PathLike) and Path(teacher).suffix.lower() == ".onnx"
    return is_file or type(teacher).__name__ == "ModelProto"


def _runtime(teacher: Any, shape: Shape, job: Job) -> tuple[Runtime, Shape]:
    if isinstance(teacher, nn.Module):
        return trace.runtime_of(copy_of(teacher).float().to(job.device())), shape
    if not _is_onnx(teacher):
        raise ConfigError(f"the teacher is a {type(teacher).__name__}; give a module, an ONNX model, or a run's folder")
    require_extra("onnx", "an ONNX teacher")
    from qat.importing.onnx_trace import runtime_for

    return runtime_for(teacher, is_binary=job.data.task == "binary")


def _logits(chances: Floats, *, is_softmax: bool) -> Floats:
    """Undo a softmax, or else a sigmoid."""
    chances = chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return np.log(chances if is_softmax else chances / (1 - chances))

"""From a traced model to an approximate network, which keeps its weights and its activations."""

from dataclasses import replace

import numpy as np

from fewbits_base.errors import InputError
from fiw.processing import InputSpec
from fiw.real.network import ApproximateNetwork
from fiw.real.survey import HEADROOM
from qat.export.fold import after, on_integers
from qat.importing.graph import Traced
from qat.importing.inputs import InputRange, RawInput
from qat.importing.notes import agreement_note, dropped_note, input_note, output_spec, raw_sample, report
from qat.importing.options import ImportOptions, given_among

_INPUT_BITS = 16
_CLOSER = "raise input_bits, or check input_range, mean and std"


def to_approximate(traced: Traced, input_range: InputRange | None, options: ImportOptions) -> ApproximateNetwork:
    """The network, with the report in its notes."""
    if (sample := options.get("sample")) is None:
        raise InputError(
            "an approximate network takes its ranges from typical raw inputs; give those as sample= (--sample)"
        )
    raw = raw_input(traced, input_range, options)
    first = raw.spec(traced.quantiser)
    net, spec = on_integers(after(raw.normalisation, "input.normalise", traced.net), first), as_given(first, traced)
    given = raw_sample(spec, sample, is_whole=raw.is_whole(traced.quantiser))
    spec = replace(spec, look=spec.look_of(given))
    headroom = options.get("headroom", HEADROOM)
    network = ApproximateNetwork.of(spec, net, spec.quantize(given), output_spec(traced, options), headroom)
    notes = {
        "approximate": network.survey.note,
        **dropped_note(traced),
        "input": input_note(spec, is_whole=raw.is_whole(traced.quantiser)),
        "agreement": agreement_note(network, given, traced, raw, _CLOSER),
    }
    report(notes, options)
    return replace(network, notes=notes)


def raw_input(traced: Traced, input_range: InputRange | None, options: ImportOptions) -> RawInput:
    """What the user says of the raw input. Real inputs need no `input_bits` here: wide integers cost nothing."""
    raw = RawInput(traced.net.input_shape, input_range, **given_among(options, RawInput.__annotations__))
    if raw.is_whole(traced.quantiser) and raw.has_real_ends:
        return replace(raw, input_bits=_INPUT_BITS)
    return raw


def as_given(spec: InputSpec, traced: Traced) -> InputSpec:
    """The spec in the model's own layout."""
    return replace(spec, shape=tuple(np.roll(spec.shape, -1)), channels_last=True) if traced.channels_last else spec

"""A user's own method gives exact answers, or is refused in plain words."""

import json
from dataclasses import replace

import numpy as np
import pytest
from networks import sample_inputs, sequential, ternary
from oracle import naive_logits
from runs import logits_of

from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.layouts import ABSENT, Layout, compact
from bfv_runtime.compiler.lowering.diagonals import by_diagonals
from bfv_runtime.compiler.lowering.folds import BitFolds
from bfv_runtime.compiler.methods import METHODS, Method
from bfv_runtime.errors import ParameterError
from fewbits import width_report
from fiw.layers import Dense, Square

NET = sequential((6,), (0, 3), Dense(ternary(0, 4, 6) | 1, [1, 2, 3, 4]), Square(), Dense(ternary(1, 3, 4) | 1))


class Offering(Method):
    def __init__(self, options):
        self.offer = options

    def options(self, stage, sources, context):
        return self.offer(stage, sources, context)


def at(address):
    """The method that puts a stage's values at `address(their indices)`."""

    def options(stage, sources, context):
        layout = Layout.of(address(np.arange(len(stage.kept))), context.slots)
        return [by_diagonals(stage, sources, layout, context)]

    return Offering(options)


def altered(change, folds=None):
    """The method that offers `change(a sound lowering)`."""

    def options(stage, sources, context):
        return [change(by_diagonals(stage, sources, compact(stage.kept, context.slots), context, folds))]

    return Offering(options)


def with_layout(**fields):
    return altered(lambda lowering: replace(lowering, layout=replace(lowering.layout, **fields)))


@pytest.mark.parametrize("address", [lambda i: 3 * i, lambda i: i[::-1] * 5000, lambda i: i.astype(np.int8)])
def test_any_layout_is_exact(address):
    plan = compile(NET, method=at(address))
    assert logits_of(plan, x := sample_inputs(NET, 1), "native") == naive_logits(NET, x)


def test_a_report_takes_one_and_names_it():
    report = width_report(NET, method=(method := at(lambda i: 3 * i)))
    assert report.plan.client_spec.packing.outputs.tolist() == [0, 3, 6]
    assert report.options.method is method
    assert '"method": "Offering"' in json.dumps(json.loads(report.to_json()))
    assert "method=Offering" in report.to_html()


def test_one_that_is_put_into_the_table_has_a_name(monkeypatch):
    monkeypatch.setitem(METHODS, "spaced", at(lambda i: 3 * i))
    assert compile(NET, method="spaced").client_spec.packing.outputs.tolist() == [0, 3, 6]


class BadInputs(Offering):
    def inputs(self, shape, context):
        return [Layout.of(np.zeros(shape, dtype=int), context.slots)]


class BadHoisting(Offering):
    hoisting = "triple"


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Offering, "or pass an instance of Method"),
        (BadHoisting(None), "hoisting='triple' is unknown"),
        (BadInputs(None), "^input: the method's layout is unusable"),
        (Offering(lambda *_: []), r"^dense1: Offering.options\(\) offers nothing usable"),
        (Offering(lambda *_: None), "offers nothing usable"),
        (Offering(lambda stage, sources, context: sources), "one or more Lowering objects"),
        (at(lambda i: i / 1), "array of signed integers"),
        (at(lambda i: i.tolist()), "array of signed integers"),
        (at(lambda i: i * 0 + ABSENT), "a layout needs addresses"),
        (at(lambda i: i // 2), "^dense1: the method's layout is unusable"),
        (at(lambda i: i - 1), "layout is unusable"),
        (at(lambda i: i[1:]), "layout is unusable"),
        (at(lambda i: i[None]), "layout is unusable"),
        (with_layout(period=3), "layout is unusable"),
        (with_layout(period=2), "layout is unusable"),
        (with_layout(ciphertexts=2), "layout is unusable"),
        (altered(lambda lowering: lowering.with_copies(1)), "layout is unusable"),
        (altered(lambda lowering: lowering, [BitFolds(1)]), "^dense1: the method's lowering does not compute"),
        (altered(lambda lowering: lowering, [BitFolds(2**20)]), "does not compute"),
        (altered(lambda lowering: replace(lowering, period=2)), "does not compute"),
        (altered(lambda lowering: replace(lowering, period=3)), "does not compute"),
    ],
)
def test_what_is_unusable_is_refused(method, message):
    with pytest.raises(ParameterError, match=message):
        compile(NET, method=method)

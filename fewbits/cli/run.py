"""Run a plan on an encrypted request. This is the server's stage: it needs no secret key.

It sees how many inputs there are and whose key they are under, but neither the inputs nor the predictions.

example: fewbits run mnist.plan my.keys digits.request -o digits.response
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from bfv_runtime.formats import load_keys, load_plan, load_request
from bfv_runtime.plan.messages import Part, Request
from bfv_runtime.server import Server
from fewbits.cli.output import print_facts
from fewbits.cli.paths import check_outputs, file_fact
from fewbits.cli.serving import add_server_arguments, engine_for
from fewbits.report.wording import approximation_facts
from fewbits.text import duration
from fewbits_base.files import check_room
from fewbits_base.progress import progress_bar

_HELD_RESPONSE_BYTES = 2**26


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", metavar="PLAN", help="the plan that `fewbits compile -o` wrote")
    add("keys", metavar="KEYS", help="the client's evaluation keys")
    add("request", metavar="REQUEST", help="the client's request")
    add("-o", "--output", metavar="FILE", required=True, help="where to write the response")
    add_server_arguments(parser)


def run(options: argparse.Namespace) -> int:
    check_outputs([options.output], inputs=[options.plan, options.keys, options.request])
    plan = load_plan(options.plan)
    spec = plan.client_spec
    keys, request = load_keys(options.keys, spec), load_request(options.request, spec)
    replace(keys.origin, plan_id=spec.plan_id).check(request.origin, options.request)  # before the slow start
    check_room(options.output, request.answered_by([], spec).nbytes)
    instances = spec.packing.batches(request.count) * spec.params.instances
    with progress_bar("Running", instances) as advance, engine_for(plan, options) as engine:
        server, start = Server.on(engine, keys), time.perf_counter()
        replace(request.answered_by([], spec), parts=partial(_answers, server, request, advance)).save(options.output)
        seconds = time.perf_counter() - start
    print_facts(
        [
            file_fact("Response", options.output, "send it to the client"),
            ("Server time", f"{duration(seconds)} for {request.count:,} input(s), on {server.backend}"),
            *approximation_facts(spec),
        ]
    )
    return 0


def _answers(server: Server, request: Request, on_instance: Callable[[], None]) -> Iterator[Part]:
    """The parts of the response. The server gets a run of batches at a time, so memory does not grow with them."""
    spec = server.plan.client_spec
    batches = max(_HELD_RESPONSE_BYTES // spec.response_bytes, 1)
    for run, parts in groupby(request, key=lambda part: part.batch // batches):
        first = run * batches
        count = min(request.count - first * spec.packing.batch_size, batches * spec.packing.batch_size)
        piece = replace(request, count=count, parts=partial(_renumbered, parts, -first))
        yield from _renumbered(server.run(piece, on_instance), first)


def _renumbered(parts: Iterable[Part], shift: int) -> Iterator[Part]:
    return (replace(part, batch=part.batch + shift) for part in parts)

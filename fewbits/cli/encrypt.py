"""Encrypt images, or the rows of a table or an array, as one request for the server.

The request holds no file names or IDs. To see them beside the predictions, pass --names here and to decrypt.

example: fewbits encrypt my.secret seven.png more-digits/ -o digits.request --names digits.names
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from bfv_runtime.client import Client, PublicClient
from bfv_runtime.formats.names import InputNames
from bfv_runtime.formats.public_keys import PUBLIC_KEY
from bfv_runtime.plan.messages import Part, Request
from fewbits.cli.inputs import add_table_arguments, read_raw_inputs, table_options
from fewbits.cli.output import print_facts
from fewbits.cli.paths import check_outputs, file_fact
from fewbits.text import size
from fewbits_base.files import all_or_nothing, check_room, read_format
from fewbits_base.progress import progress_bar

_LISTED_INPUTS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("secret_key", metavar="SECRET_KEY", help="the secret key that `fewbits keygen` wrote, or its public key")
    add("inputs", metavar="INPUT", nargs="+", help="an image, a folder of images, or a .csv, .npy or .npz file")
    add("-o", "--output", metavar="FILE", required=True, help="where to write the request")
    add("--names", metavar="FILE", help="where to write the names of the inputs; this file stays with you")
    add_table_arguments(parser)


def run(options: argparse.Namespace) -> int:
    check_outputs([options.output, options.names], inputs=[options.secret_key, *options.inputs])
    found = read_format(options.secret_key)
    client = (PublicClient if found and found.kind == PUBLIC_KEY.kind else Client).load(options.secret_key)
    raw, shown = read_raw_inputs(options.inputs, client.spec.input, **table_options(options))
    x = client.quantize(raw)
    check_room(options.output, client.request_size(len(x)))
    request = client.encrypt(x)
    instances = client.spec.packing.batches(len(x)) * client.spec.params.instances
    with progress_bar(f"Encrypting {size(request.nbytes)}", instances) as advance, all_or_nothing():
        replace(request, parts=partial(_reporting, request, advance)).save(options.output)
        if options.names is not None:
            kept = tuple(shown.names), shown.id_column, tuple(shown.ids)
            InputNames(client.spec.plan_id, client.key_id, request.request_id, *kept).save(options.names)
    facts = [file_fact("Request", options.output, f"{len(x):,} input(s); send it to the server")]
    if options.names is not None:
        facts.append(file_fact("Names", options.names, "keep them, for decrypt --names"))
    else:
        facts += [(f"Input {row}", name) for row, name in enumerate(shown.names[:_LISTED_INPUTS], start=1)]
        if len(shown.names) > _LISTED_INPUTS:
            facts.append(("", "and so on: in the order given, and within a folder sorted by path"))
        if shown.ids:
            facts.append(("", f"to keep the column {shown.id_column!r}, pass --names here and to decrypt"))
    print_facts(facts)
    return 0


def _reporting(request: Request, advance: Callable[[], None]) -> Iterator[Part]:
    for part in request:
        yield part
        if part.index == 0:
            advance()

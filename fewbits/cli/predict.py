"""Encrypt inputs, have a service run them, and print the decrypted predictions.

The service sees neither the inputs nor the predictions. A bearer token comes from --token-file or FEWBITS_TOKEN.

example: fewbits predict --url http://127.0.0.1:8000 digit.png
"""

import argparse
import os

from bfv_runtime.errors import ParameterError
from bfv_runtime.protocol.tokens import given_tokens
from bfv_runtime.remote.client import RETRY_SECONDS, TIMEOUT_SECONDS, connect
from fewbits.cli.inputs import add_table_arguments, read_raw_inputs, table_options
from fewbits.cli.paths import check_outputs
from fewbits.cli.predictions import add_output_arguments, write_decrypted
from fewbits_base.arrays import Integers
from fewbits_base.progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="raw inputs: images, a folder of them, a .csv, .npy or .npz")
    add("--url", default="http://127.0.0.1:8000", help="of the service (default: %(default)s)")
    add("--model", metavar="NAME", help="one of several that the service runs (default: its first)")
    add("--key", metavar="FILE", help="a secret key to use again, made if it is missing; by default one is thrown away")
    add_output_arguments(parser)
    add_table_arguments(parser)
    add = parser.add_argument_group("the connection").add_argument
    add("--token-file", metavar="FILE", help="holds the bearer token")
    add("--ca-file", metavar="FILE", help="the certificates to trust for https, in place of the system's")
    add("--allow-plain-http", action="store_true", help="send a token to another machine without TLS")
    for flag, default, about in (
        ("--timeout", TIMEOUT_SECONDS, "the longest wait for an answer"),
        ("--retry", RETRY_SECONDS, "keep trying for so long while the service is busy or restarts"),
    ):
        add(flag, type=float, default=default, metavar="SECONDS", help=f"{about} (default: {default})")


def run(options: argparse.Namespace) -> int:
    check_outputs([options.output], inputs=[*options.inputs, options.key, options.token_file, options.ca_file])
    with connect(
        options.url,
        _token(options.token_file),
        key=options.key,
        ca_file=options.ca_file,
        allow_plain_http=options.allow_plain_http,
        timeout_seconds=options.timeout,
        retry_seconds=options.retry,
        model=options.model,
    ) as remote:
        raw, shown = read_raw_inputs(options.inputs, remote.spec.input, **table_options(options))
        x = remote.client.quantize(raw)
        total = len(x) if len(x) > remote.spec.packing.batch_size else None  # the bars below show one batch's progress

        def decrypt() -> Integers:
            with progress_bar("Predicting under encryption", total) as advance:
                return remote.logits(x, advance)

        write_decrypted(decrypt, lambda: remote.spec, shown, options)
    return 0


def _token(path: str | None) -> str | None:
    if path is None and not os.environ.get("FEWBITS_TOKEN"):
        return None
    if len(tokens := given_tokens(path, "FEWBITS_TOKEN")) > 1:
        source = path or "FEWBITS_TOKEN"
        raise ParameterError(f"{source} holds {len(tokens)} tokens, and a client has one; give only your own")
    return tokens[0]

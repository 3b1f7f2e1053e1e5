"""Decrypt a response, and show class names and probabilities, or a regression's values.

Keep what it prints from the server, and also whether it failed: SECURITY.md says why.

example: fewbits decrypt my.secret digits.response --names digits.names --format csv
"""

import argparse

from bfv_runtime.client import Client
from bfv_runtime.formats import load_response
from bfv_runtime.formats.names import load_names
from fewbits.cli.inputs import Shown
from fewbits.cli.paths import check_outputs
from fewbits.cli.predictions import add_output_arguments, write_decrypted
from fewbits_base.arrays import Integers
from fewbits_base.progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("secret_key", metavar="SECRET_KEY", help="the file that `fewbits keygen` wrote")
    add("response", metavar="RESPONSE", help="the file that `fewbits run` wrote")
    add("--names", metavar="FILE", help="what `fewbits encrypt --names` wrote; without it, inputs are numbered")
    add_output_arguments(parser)


def run(options: argparse.Namespace) -> int:
    check_outputs([options.output], inputs=[options.secret_key, options.response, options.names])
    client = Client.load(options.secret_key)
    response, shown = load_response(options.response, client.spec), None
    if options.names is not None:
        found = load_names(options.names)
        response.check_answers(found.request_id, len(found.names))
        shown = Shown(list(found.names), found.id_column, list(found.ids))

    def decrypt() -> Integers:
        with progress_bar("Decrypting"):
            return client.decrypt(response)

    write_decrypted(decrypt, lambda: client.spec, shown, options)
    return 0

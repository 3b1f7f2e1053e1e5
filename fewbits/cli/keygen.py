"""Make a secret key for a client spec, and the evaluation keys that the server needs.

The secret key stays with you: only you can read its file, and it is all that encrypt and decrypt need.
Given a secret key in place of a spec, this makes the evaluation keys for that key again.
With --for-spec it first moves that key to a newer plan with the same parameters, as after compile --keys-of.

example: fewbits keygen mnist.spec --secret-key my.secret --keys my.keys
"""

import argparse

from bfv_runtime.client import Client
from bfv_runtime.formats import load_spec
from fewbits.cli.output import print_facts
from fewbits.cli.paths import check_outputs, file_fact
from fewbits_base.container import SECRET_KEY
from fewbits_base.errors import FileError, InputError
from fewbits_base.files import all_or_nothing, as_path, read_format
from fewbits_base.progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", metavar="SPEC", help="the client spec that `fewbits compile -o` wrote, or a secret key")
    add("--secret-key", metavar="FILE", help="where to write the new secret key")
    add("--keys", metavar="FILE", help="where to write the evaluation keys, for the server")
    add("--public-key", metavar="FILE", help="where to write a key with which devices can encrypt, and not decrypt")
    add("--for-spec", metavar="SPEC", help="write the secret key that is given, with this newer spec, to --secret-key")
    add("--overwrite", action="store_true", help="replace the secret key's file; what it encrypted is then lost")


def run(options: argparse.Namespace) -> int:
    found = read_format(options.spec)
    has_key = found is not None and found.kind == SECRET_KEY
    writes_key = options.secret_key is not None
    if (has_key and options.for_spec is None) == writes_key or (options.for_spec is not None and not has_key):
        raise InputError(
            "give a client spec with --secret-key for a new key, or else a secret key without it, "
            "or a secret key with both --for-spec and --secret-key"
        )
    if options.keys is None and not (has_key and (options.public_key or options.for_spec)):
        raise InputError("the evaluation keys need a file; give it with --keys")
    check_outputs(
        [options.keys, options.public_key], inputs=[options.spec, options.for_spec], secret=options.secret_key
    )
    if writes_key and not options.overwrite and as_path(options.secret_key).exists():
        raise FileError(f"{options.secret_key} exists; choose another name, or pass --overwrite to lose that file")
    with progress_bar("Making keys"), all_or_nothing():
        client = Client.load(options.spec) if has_key else Client(load_spec(options.spec))
        if options.for_spec is not None:
            client = client.for_spec(load_spec(options.for_spec))
        if writes_key:
            client.save(options.secret_key, options.overwrite)
        if options.public_key is not None:
            client.public_client().save(options.public_key)
        if options.keys is not None:
            client.evaluation_keys().save(options.keys)
    written = [
        ("Secret key", options.secret_key, "keep it to yourself"),
        ("Public key", options.public_key, "give it to the devices that encrypt"),
        ("Evaluation keys", options.keys, "send them to the server, once"),
    ]
    facts = [file_fact(*each) for each in written if each[1] is not None]
    print_facts([*facts, ("Fingerprints", f"plan {client.spec.plan_id}, key {client.key_id}")])
    return 0

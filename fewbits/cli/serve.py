"""Answer encrypted requests over HTTP, for any number of clients, until SIGTERM or Ctrl-C.

Any address but loopback needs bearer tokens: from --token-file, or from FEWBITS_TOKENS, with commas between them.

example: fewbits serve hcnn-mnist-2bit --port 8000
"""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from bfv_runtime import formats
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import Plan
from bfv_runtime.protocol.tokens import given_tokens
from bfv_runtime.service.limits import DEFAULT_KEY_BYTES, Quota, ServiceLimits
from fewbits.cli import serving, sources
from fewbits.cli.output import print_facts
from fewbits.cli.planning import byte_count
from fewbits.cli.sources import positive
from fewbits.loading import is_onnx, load_model, model_file
from fewbits.text import size
from fewbits_base.extras import require_extra
from fewbits_base.files import read_format
from fewbits_base.progress import progress_bar

if TYPE_CHECKING:
    from bfv_runtime.service.app import Service

_SHARE = "one token's share (default: half, if there are several)"
_LIMITS = [  # the flag, the field of ServiceLimits, the type, and the help
    ("--max-body", "max_body_bytes", byte_count, "of a request (default: 64MiB, or one batch if that is more)"),
    ("--max-queue", "max_queue", positive, "requests and uploads under way"),
    ("--max-key-sets", "max_key_sets", positive, "that are stored"),
    ("--max-key-memory", "max_key_bytes", byte_count, f"of those (default: {DEFAULT_KEY_BYTES / 1e9:g}GB, or one set)"),
    ("--max-queue-per-token", "max_queue_per_token", positive, _SHARE),
    ("--max-key-sets-per-token", "max_key_sets_per_token", positive, _SHARE),
    ("--max-key-memory-per-token", "max_key_bytes_per_token", byte_count, _SHARE),
    ("--keep-keys", "keep_keys_seconds", float, "a key set is safe from eviction for so long after a use"),
    ("--expire-keys", "expire_keys_seconds", float, "a key set that is idle for so long is evicted"),
    ("--stall", "stall_seconds", float, "a client that neither sends nor reads for so long is cut off"),
]
_METAVARS = {byte_count: "SIZE", positive: "N", float: "SECONDS"}


def port(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is no port; give a number from 0 to 65535")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", metavar="PLAN", help="a plan's file; or a model as for compile, which is then compiled for latency")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=port, default=8000, help="0 takes a free one (default: %(default)s)")
    add("--token-file", metavar="FILE", help="the bearer tokens, one on each line")
    add("--tls-cert", metavar="FILE", help="serve HTTPS with this certificate chain, as PEM")
    add("--tls-key", metavar="FILE", help="its private key, unless that is in the same file")
    serving.add_server_arguments(parser)
    sources.add_onnx_arguments(parser)
    add = parser.add_argument_group("limits").add_argument
    for flag, name, kind, about in _LIMITS:
        default = getattr(ServiceLimits, name)
        about += "" if default is None else " (default: %(default)s)"
        add(flag, dest=name, type=kind, default=default, metavar=_METAVARS[kind], help=about)


def run(options: argparse.Namespace) -> int:
    require_extra("serve", "fewbits serve")
    from bfv_runtime.service.access import Tokens
    from bfv_runtime.service.app import Service
    from bfv_runtime.service.listener import Listener, tls_context

    if options.tls_key is not None and options.tls_cert is None:
        raise ParameterError("--tls-key is given without a certificate; add --tls-cert")
    tls = None if options.tls_cert is None else tls_context(options.tls_cert, options.tls_key)
    tokens = Tokens(given_tokens(options.token_file, "FEWBITS_TOKENS"))
    limits = ServiceLimits(**{field.name: getattr(options, field.name) for field in fields(ServiceLimits)})
    with Listener(options.host, options.port, tokens, tls) as listener:
        with progress_bar("Getting the plan ready"):
            engine = serving.engine_for(_plan(options.plan, sources.importing(options)), options)
        with engine:
            # A cluster shares out its own workers, so there every request in the queue gets a thread.
            service = Service(engine, tokens, limits, threads=limits.max_queue if options.ray else engine.cores)
            listener.stop_on_signals()
            listener.serve(service, lambda: _announce(service, listener.url))
    return 0


def _plan(name: str, importing: dict[str, Any]) -> Plan:
    form = read_format(path := model_file(name))
    is_model = is_onnx(path) or (form is not None and form.kind == "network")
    if not is_model and any(value is not None for value in importing.values()):
        raise ParameterError(f"{name} is no ONNX file; leave out the flags for importing one")
    return compile(load_model(name, importing)) if is_model else formats.load_plan(path)


def _announce(service: "Service", url: str) -> None:
    def quota(limit: Quota) -> str:
        return f"{limit.total}" + (f" ({limit.per_token} for each token)" if limit.per_token < limit.total else "")

    access = f"{len(service.tokens)} token(s)" if service.tokens else "no tokens: any program on this machine"
    keys = f"{quota(service.key_quota)} key sets of {size(service.spec.key_bytes)}"
    limits = f"requests of {size(service.max_body_bytes)}, a queue of {quota(service.queue_quota)}, {keys}"
    print_facts(
        [("Plan", f"{service.spec.plan_id} ({service.engine.backend})"), ("Access", access), ("Limits", limits)]
    )
    print(f"Listening on {url}", flush=True)

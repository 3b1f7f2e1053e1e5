"""Answer encrypted requests over HTTP, for any number of clients, until SIGTERM or Ctrl-C.

Any address but loopback needs bearer tokens: from --token-file, or from FEWBITS_TOKENS, with commas between them.
On SIGHUP the tokens and the models are read again, and no request is lost.

example: fewbits serve hcnn-mnist-2bit --port 8000
"""

import argparse
from contextlib import ExitStack, closing
from dataclasses import fields
from typing import TYPE_CHECKING

from bfv_runtime.errors import ParameterError
from bfv_runtime.protocol.tokens import given_tokens
from bfv_runtime.service.limits import DEFAULT_DISK_BYTES, DEFAULT_KEY_BYTES, Quota, ServiceLimits
from fewbits.cli import serving, sources
from fewbits.cli.output import print_facts
from fewbits.cli.planning import byte_count
from fewbits.cli.served_models import ServedModels
from fewbits.cli.sources import positive
from fewbits.report.wording import approximation_facts
from fewbits.text import printable, size
from fewbits_base.errors import FileError
from fewbits_base.extras import require_extra
from fewbits_base.files import as_path, check_distinct, read_format
from fewbits_base.progress import progress_bar

if TYPE_CHECKING:
    from bfv_runtime.service.app import Service

_SHARE = "one token's share (default: half, if there are several)"
_LIMITS = [  # the flag, the field of ServiceLimits, the type, and the help
    ("--max-body", "max_body_bytes", byte_count, "of a request (default: 64MiB, or one batch if that is more)"),
    ("--max-queue", "max_queue", positive, "requests and uploads under way"),
    ("--max-key-sets", "max_key_sets", positive, "that are loaded, for each model"),
    ("--max-key-memory", "max_key_bytes", byte_count, f"of those (default: {DEFAULT_KEY_BYTES / 1e9:g}GB, or one set)"),
    ("--max-queue-per-token", "max_queue_per_token", positive, _SHARE),
    ("--max-key-sets-per-token", "max_key_sets_per_token", positive, _SHARE),
    ("--max-key-memory-per-token", "max_key_bytes_per_token", byte_count, _SHARE),
    ("--keep-keys", "keep_keys_seconds", float, "a key set is safe from eviction for so long after a use"),
    ("--expire-keys", "expire_keys_seconds", float, "a key set that is idle for so long is evicted"),
    ("--stall", "stall_seconds", float, "a client that neither sends nor reads for so long is cut off"),
    ("--quota", "batches_per_hour", positive, "the batches that each token may have run in an hour (default: any)"),
    ("--max-jobs", "max_jobs", positive, "that run, or whose results are kept"),
    ("--keep-results", "keep_results_seconds", float, "a job's result is kept for so long"),
    ("--keep-uploads", "keep_uploads_seconds", float, "an unfinished upload of keys is kept for so long"),
    ("--max-key-disk", "max_key_disk_bytes", byte_count, f"of --key-dir (default: {DEFAULT_DISK_BYTES / 1e9:g}GB)"),
]
_METAVARS = {byte_count: "SIZE", positive: "N", float: "SECONDS"}


def port(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is no port; give a number from 0 to 65535")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "a plan's file; or a model as for compile, which is then compiled for latency. NAME=PLAN gives it a name"
    add("plan", metavar="PLAN", nargs="*", help=about)
    add("--plans", metavar="FOLDER", help="serve each NAME.plan in this folder too, as it is at each reload")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=port, default=8000, help="0 takes a free one (default: %(default)s)")
    add("--token-file", metavar="FILE", help="the bearer tokens, one on each line")
    add("--tls-cert", metavar="FILE", help="serve HTTPS with this certificate chain, as PEM")
    add("--tls-key", metavar="FILE", help="its private key, unless that is in the same file")
    add("--key-dir", metavar="FOLDER", help="keep the clients' evaluation keys here, so that they outlast a restart")
    add("--log-requests", metavar="FILE", help="append a line for each request, with none of its content; - is stderr")
    serving.add_server_arguments(parser)
    sources.add_onnx_arguments(parser)
    add = parser.add_argument_group("limits").add_argument
    for flag, name, kind, about in _LIMITS:
        default = getattr(ServiceLimits, name)
        about += "" if "(default" in about or default is None else " (default: %(default)s)"
        add(flag, dest=name, type=kind, default=default, metavar=_METAVARS[kind], help=about)


def run(options: argparse.Namespace) -> int:
    require_extra("serve", "fewbits serve")
    from bfv_runtime.service.access import Tokens
    from bfv_runtime.service.app import Service
    from bfv_runtime.service.listener import Listener, tls_context
    from bfv_runtime.service.reloading import Reloader
    from bfv_runtime.service.request_log import RequestLog
    from bfv_runtime.service.shelf import KeyShelf

    if options.tls_key is not None and options.tls_cert is None:
        raise ParameterError("--tls-key is given without a certificate; add --tls-cert")
    tls = None if options.tls_cert is None else tls_context(options.tls_cert, options.tls_key)

    def read_tokens() -> Tokens:
        return Tokens(given_tokens(options.token_file, "FEWBITS_TOKENS"))

    tokens, models = read_tokens(), ServedModels(options)
    limits = ServiceLimits(**{field.name: getattr(options, field.name) for field in fields(ServiceLimits)})
    _check_log(options)
    with Listener(options.host, options.port, tokens, tls) as listener, ExitStack() as stack:
        shelf = None if options.key_dir is None else KeyShelf(options.key_dir)
        log = None if options.log_requests is None else stack.enter_context(closing(RequestLog(options.log_requests)))
        with progress_bar("Getting the plan ready"):
            engines = models.engines({})
        # A cluster shares out its own workers, so there every request in the queue gets a thread.
        threads = limits.max_queue if options.ray else max(engine.cores for engine in engines.values())
        service = Service(engines, tokens, limits, threads, shelf, log)
        engines.clear()  # so that a reload can free them
        stack.callback(service.close_engines)
        listener.stop_on_signals()
        reloader = Reloader(read_tokens, models.engines, lambda: _announce(service, "Reloaded"))
        listener.serve(service, lambda: _announce(service, f"Listening on {listener.url}"), reloader)
    return 0


def _check_log(options: argparse.Namespace) -> None:
    """Lines are appended to it, which would ruin a plan, a key or the tokens."""
    if options.log_requests not in (None, "-") and as_path(options.log_requests).is_file():
        given = (*options.plan, options.token_file, options.tls_cert, options.tls_key)
        check_distinct([options.log_requests], [path for path in given if path is not None])
        if (found := read_format(options.log_requests)) is not None:
            raise FileError(f"{options.log_requests} holds a {printable(found.kind)}; choose another name for the log")


def _announce(service: "Service", last_line: str) -> None:
    def quota(limit: Quota) -> str:
        return f"{limit.total}" + (f" ({limit.per_token} for each token)" if limit.per_token < limit.total else "")

    facts = []
    for name, model in service.models.items():
        keys = f"{quota(model.store.quota)} key sets of {size(model.spec.key_bytes)}"
        facts.append(("Plan", f"{model.spec.plan_id} ({model.engine.backend}), as the model {name}"))
        facts += approximation_facts(model.spec)
        facts.append(
            ("Limits", f"requests of {size(model.max_body_bytes)}, a queue of {quota(service.queue.quota)}, {keys}")
        )
    access = f"{len(service.tokens)} token(s)" if service.tokens else "no tokens: any program on this machine"
    if per_hour := service.limits.batches_per_hour:
        access += f"; {per_hour:,} batch(es) an hour" + " for each" * bool(service.tokens)
    if service.shelf is not None:
        facts.append(
            ("Keys", f"up to {size(service.limits.max_key_disk_bytes)} in {printable(str(service.shelf.folder))}")
        )
    print_facts([*facts, ("Access", access)])
    print(last_line, flush=True)

"""What the planner makes least: the time that a user waits, on the reference machine and over a given link."""

from bfv_runtime.compiler.options import Options

KEY_USES = 10
"""Over a link, an upload of the keys counts as shared by this many requests."""


def link_seconds(nbytes: float, options: Options) -> float:
    """The time that so many bytes take on the link, if there is one."""
    return 8 * nbytes / (1e6 * options.link_mbit) if options.link_mbit else 0


def waited_seconds(work_seconds: float, batch_size: int, message_bytes: int, key_bytes: int, options: Options) -> float:
    """For `options.batch_size` inputs, or else for each input of a full batch. The other figures are of one batch."""
    each, keys = work_seconds + link_seconds(message_bytes, options), link_seconds(key_bytes / KEY_USES, options)
    if options.batch_size is None:
        return (each + keys) / batch_size
    return each * -(-options.batch_size // batch_size) + keys

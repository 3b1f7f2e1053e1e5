"""What a candidate needs of the memory, the keys and the requests that a user can limit."""

from bfv_runtime.compiler.bfv.parameters import Candidate
from bfv_runtime.compiler.options import Needs
from bfv_runtime.plan import memory, sizes
from bfv_runtime.program import key_levels


def needs_of(candidate: Candidate) -> Needs:
    params, outline = candidate.params, candidate.outline
    return {
        "max_key_bytes": sizes.keys_size(params, key_levels(candidate.steps).values()),
        "max_request_bytes": sizes.message_size(params, outline.packing.request_ciphertexts, params.top_level),
        "max_memory": memory.peak_bytes(candidate.steps, outline.schedule, params, workers=1),
    }

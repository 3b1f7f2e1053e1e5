"""What the headers and the path of a request say: who asks, about which model, and about which key set."""

from fastapi import Request

from bfv_runtime.protocol.routes import PLAN_HEADER, SPEC_ROUTE, Code
from bfv_runtime.service.access import KeySetName, Owner, key_set_name
from bfv_runtime.service.refusals import HttpRefusal
from bfv_runtime.service.request_log import ENTRY
from bfv_runtime.service.state import Model, State


def owner_of(state: State, request: Request) -> Owner:
    owner = state.tokens.owner_of(request.headers)
    request.scope[ENTRY].token = owner and owner.hex()[:8]
    return owner


def model_of(state: State, request: Request) -> Model:
    """The model that the path names. Only the holder of a token learns which there are."""
    owner_of(state, request)
    model = state.model(request.path_params.get("model"))
    request.scope[ENTRY].model = model.name
    return model


def key_set_of(state: State, request: Request, for_keys: bool = False) -> tuple[Model, KeySetName]:
    """The model and the key set. A request about keys may name the earlier plan whose keys the model runs on."""
    model = model_of(state, request)
    plan_id, keys_id = model.spec.plan_id, model.spec.keys_id
    if request.headers.get(PLAN_HEADER, plan_id) not in (plan_id, keys_id if for_keys else plan_id):
        remedy = f"get {SPEC_ROUTE}" + " and make new keys" * (keys_id == plan_id)
        raise HttpRefusal(Code.PLAN_REPLACED, f"the service now runs plan {plan_id}; {remedy}")
    return model, key_set_name(request.headers, owner_of(state, request))


def check_takes_work(state: State) -> None:
    if state.is_stopping:
        raise HttpRefusal(Code.STOPPING, "the service is stopping, and only finishes its jobs; try again later")

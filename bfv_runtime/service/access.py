"""Who may ask, by the headers of a request."""

import re

from fastapi import Request

from bfv_runtime.protocol.routes import HANDLE_HEADER, PLAN_HEADER, SPEC_ROUTE, Code, is_loopback
from bfv_runtime.service.keystore import Name
from bfv_runtime.service.refusals import Refusal
from bfv_runtime.service.tokens import Owner, Tokens


def owner_of(request: Request, tokens: Tokens) -> Owner:
    """The owner of the request's token. Without tokens, any program on this machine may ask, but no web page."""
    if not tokens:
        _refuse_browsers(request)
        return None
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Refusal(Code.BAD_TOKEN, "this service needs a bearer token; ask its operator for one")
    if (owner := tokens.find(token.strip())) is None:
        raise Refusal(Code.BAD_TOKEN, "this service does not know the token; ask its operator for another")
    return owner


def name_of(request: Request, owner: Owner) -> Name:
    """The key set that the request is about."""
    handle = request.headers.get(HANDLE_HEADER, "")
    if not re.fullmatch("[0-9a-f]{32,128}", handle):
        raise Refusal(
            Code.BAD_REQUEST, f"{HANDLE_HEADER} must name the key set; give 32 to 128 random digits of 0-9 and a-f"
        )
    return Name.of(owner, handle)


def check_plan(request: Request, plan_id: str) -> None:
    """The header may be left out, since every body names its plan too."""
    if request.headers.get(PLAN_HEADER, plan_id) != plan_id:
        raise Refusal(Code.PLAN_REPLACED, f"the service now runs plan {plan_id}; get {SPEC_ROUTE} and make a new key")


def _refuse_browsers(request: Request) -> None:
    """A page of another site shows its Origin. One whose name was rebound to this machine shows that name as Host."""
    if "origin" in request.headers:
        raise Refusal(Code.FORBIDDEN, "without tokens this service answers no web page; start it with tokens")
    if not is_loopback(re.sub(r":\d*$", "", request.headers.get("host", "")).strip("[]")):
        raise Refusal(
            Code.FORBIDDEN, "without tokens this service answers only to a loopback address; use one, or give it tokens"
        )

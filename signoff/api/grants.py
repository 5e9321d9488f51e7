"""The routes that list and revoke timed grants."""

from fastapi import APIRouter, Response

from signoff.api.access import Caller, Calling, in_turn
from signoff.api.bodies import reply
from signoff.api.errors import documented
from signoff.channels import granting
from signoff.schemas.grants import Grant, GrantList, Held
from signoff.store import grants

router = APIRouter(prefix="/v1/grants", tags=["approvers"])


def _sees(caller: Caller, held: Held) -> bool:
    token = caller.token
    return token.covers(held.grant.policy) and (
        token.kind == "auditor" or granting.concerns(caller.desk, held, token.name)
    )


@router.get("", response_model=GrantList, responses=documented())
@in_turn
def list_grants(caller: Calling) -> Response:
    """Those in force: all for an auditor, and for an approver those of their roles."""
    caller.must_be("approver", "auditor")
    seen = (held.grant for held in granting.in_force(caller.desk) if _sees(caller, held))
    return reply(GrantList(grants=tuple(seen)))


@router.post("/{id}/revoke", response_model=Grant, responses=documented(404))
@in_turn
def revoke_grant(caller: Calling, id: str) -> Response:
    """End a grant of one's own role. No use follows the reply."""
    caller.must_be("approver")
    if not _sees(caller, held := grants.get(caller.store, id)):
        raise grants.not_found(id)
    grants.end(caller.store, held, caller.token.name)
    return reply(held.grant)

"""The grants that are in force."""

from fastapi import APIRouter, Response

from signoff.api.web.pages import HOME, go_to, page
from signoff.api.web.visitors import Visiting, Visitor, in_turn
from signoff.channels import granting
from signoff.errors import Forbidden
from signoff.schemas.grants import Held
from signoff.store import grants

router = APIRouter(prefix=f"{HOME}/grants")


def _may_revoke(visitor: Visitor, held: Held) -> bool:
    return visitor.operator or granting.concerns(visitor.desk, held, visitor.name, visitor.vouched)


@router.get("")
@in_turn
def grants_page(visitor: Visiting) -> Response:
    found = ((held.grant, _may_revoke(visitor, held)) for held in granting.in_force(visitor.desk))
    rows = [(grant, revocable) for grant, revocable in found if revocable or visitor.auditor]
    return page("grants.html", visitor, rows=rows)


@router.post("/{id}/revoke")
@in_turn
def revoke(visitor: Visiting, id: str) -> Response:
    held = grants.find(visitor.store, id)
    if held and _may_revoke(visitor, held):
        grants.end(visitor.store, held, visitor.name)
        visitor.tell("Revoked. Similar requests will be put to a person again.")
    elif held:
        raise Forbidden("Only those in a grant's role, and operators, can revoke it.")
    else:
        visitor.tell("That grant has already ended.", "warning")
    return go_to(f"{HOME}/grants")

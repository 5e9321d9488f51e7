"""What approvers get over HTTP: a decision with every masked value taken out."""

from signoff.policies.masking import Mask
from signoff.schemas.actions import Action, ActionSpace, BlockedAction, Option
from signoff.schemas.decision import Decision
from signoff.schemas.request import Rationale


def masked_copy(decision: Decision) -> Decision:
    mask, request = Mask.of(decision), decision.request

    def case(rationale: Rationale | None) -> Rationale | None:
        if rationale is None:
            return None
        notes = {k: tuple(mask.data(v)) for k, v in rationale if isinstance(v, tuple)}
        return rationale.model_copy(update=notes)

    def offered(option: Option) -> Option:
        shown = {
            "description": mask.text(option.description),
            "evidence": mask.data(option.evidence),
        }
        parameters = mask.schema(option.parameters)
        declared = parameters.get("properties")
        for name, schema in declared.items() if isinstance(declared, dict) else ():
            if isinstance(schema, dict) and "default" in schema:  # It runs as an argument does.
                default = {name: option.parameters["properties"][name]["default"]}
                drawn = mask.action(Action.model_construct(name=option.name, arguments=default))
                [schema["default"]] = drawn.arguments.values()
        return option.model_copy(update={**shown, "parameters": parameters})

    def barred(actions: tuple[BlockedAction, ...]) -> tuple[BlockedAction, ...]:
        return tuple(b.model_copy(update={"reason": mask.text(b.reason)}) for b in actions)

    space = request.space
    seen = request.snapshot.model_dump()
    asked = {
        "key": mask.data(request.key),
        "on_behalf_of": request.on_behalf_of and mask.notice(request.on_behalf_of),
        "goal": mask.text(request.goal),
        "options": None,
        "action_space": ActionSpace.model_construct(
            options=tuple(map(offered, space.options)),
            blocked=barred(space.blocked),
            verdicts=tuple(mask.data(space.verdicts)),
        ),
        "action": request.action and mask.action(request.action),
        "reasoning": mask.text(request.reasoning),
        "rationale": case(request.rationale),
        "snapshot": request.snapshot.model_copy(update={k: mask.data(v) for k, v in seen.items()}),
    }
    changes = (
        c.model_copy(update={"before": mask.action(c.before), "feedback": mask.text(c.feedback)})
        for c in decision.changes
    )
    return decision.model_copy(
        update={
            "request": request.model_copy(update=asked),
            "action": decision.action and mask.action(decision.action),
            "changes": tuple(changes),
            "instead": mask.text(decision.instead),
            "reasoning": mask.text(decision.reasoning),
            "rationale": case(decision.rationale),
            "selection": None,
        }
    )

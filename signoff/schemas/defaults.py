"""What an action will run as, once its tool has filled in what was left out."""

from signoff.errors import InvalidAction
from signoff.schemas.actions import Action, ActionSpace
from signoff.schemas.omissions import with_defaults, without_nulls


def as_run(space: ActionSpace, action: Action) -> Action:
    """The action less the nulls that mean "left out", and with its schema's defaults, at any depth.

    It never raises. An action whose defaults cannot be worked out comes back as it is, to be
    shown: `ActionSpace.check` refuses it.
    """
    option = space.option(action.name)
    if option is None or not option.parameters:
        return action
    try:
        given = without_nulls(option.parameters, action.arguments)
        arguments = with_defaults(option.parameters, given)
    except InvalidAction:
        return action
    if arguments is action.arguments:
        return action
    return action.model_copy(update={"arguments": arguments})

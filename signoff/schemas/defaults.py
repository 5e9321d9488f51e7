"""What an action will run as, once its tool has filled in what was left out."""

from signoff.schemas.actions import Action, ActionSpace
from signoff.schemas.parameters import properties


def as_run(space: ActionSpace, action: Action) -> Action:
    """The action with its schema's defaults. A default of null means that nothing is there."""
    option = space.option(action.name)
    defaults = {
        name: schema["default"]
        for name, schema in properties(option.parameters if option else {}).items()
        if name not in action.arguments and schema.get("default") is not None
    }
    return action.model_copy(update={"arguments": {**action.arguments, **defaults}})

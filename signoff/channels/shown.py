"""What a person had before their eyes, to tell whether it has changed within its round."""

from datetime import datetime
from hashlib import sha256

from signoff.machine import answers
from signoff.machine.answers import Act
from signoff.machine.edges import Transition
from signoff.policies.masking import Mask
from signoff.policies.people import Person
from signoff.schemas.decision import Decision
from signoff.schemas.values import encode


def warnings_of(decision: Decision) -> dict[str, str]:
    """Each warning under a short name, which a form can carry. No name depends on a secret."""
    found = decision.evaluation.warnings if decision.evaluation is not None else ()
    texts = map(Mask.of(decision).text, found) if found else ()
    names = (sha256(encode([text])).hexdigest()[:16] for text in texts)
    return dict(zip(names, found, strict=True))


def having_read(read: frozenset[str], act: Act) -> Act:
    """An approval that counts only if `read` names every warning."""

    def guarded(decision: Decision, person: Person, now: datetime) -> Transition:
        done = act(decision, person, now)
        if done.refusal or (found := decision.evaluation) is None:
            return done
        unread = {text for name, text in warnings_of(decision).items() if name not in read}
        known = tuple(text for text in found.warnings if text not in unread)
        then = {"evaluation": found.model_copy(update={"warnings": known})}
        warned = answers.unwarned(decision, person, now, seen=decision.model_copy(update=then))
        return warned if warned.refusal else done

    return guarded

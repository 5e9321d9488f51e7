"""Mistakes to put into a copy of Signoff, which show that the suite can fail."""

import shutil

from tests.support.stack import ROOT

_PUT = "receipt = archive.put(ready, INDEXES)"
_LEAVE = "*runs.hand_over(decision), *removal(record)"
FLAWS = {
    "no-version-check": ("store/decisions.py", "self.commit([unchanged, ", "self.commit(["),
    "leaves-before-commit": (
        "workers/archiving.py",
        _PUT,
        "moves.leave(store, [r.record for r in ready], archive.receipt()); " + _PUT,
    ),
    "archiving-frees-key": (
        "store/archive/moves.py",
        _LEAVE,
        f'{_LEAVE}, ("DEL", keys.idempotency(decision.agent, decision.key))',
    ),
}


def copy_with(flaw, folder):
    package = shutil.copytree(ROOT / "signoff", folder / "flawed" / "signoff")
    name, right, wrong = FLAWS[flaw]
    text = (package / name).read_text()
    assert text.count(right) == 1, f"`{right}` has moved from {name}"
    (package / name).write_text(text.replace(right, wrong))
    return package.parent

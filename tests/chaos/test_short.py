import pytest

from tests.chaos.faults import KINDS
from tests.chaos.flaws import FLAWS
from tests.chaos.run import run
from tests.support.stack import ROOT


def test_every_promise_holds_through_every_kind_of_fault(tmp_path):
    result = run(tmp_path, decisions=48, seed=1)

    assert result.violations == []
    assert [kind for kind in KINDS if not result.faults[kind]] == []
    assert result.endings.total() == 48
    assert len(result.endings) == 6, "every ending should occur"
    assert result.places["archived"] > result.places["in Redis"] > 0


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_can_still_be_put_into_the_code(flaw):
    name, right, _ = FLAWS[flaw]
    assert (ROOT / "signoff" / name).read_text().count(right) == 1

from datetime import UTC, datetime

import pytest

from signoff import Action, InvalidAction, Request
from signoff.policies import steps
from signoff.policies.masking import MASKED, Mask


def deciding(arguments=None, masked=(), **request):
    action = Action(name="call", arguments=arguments) if arguments else None
    asked = Request(policy="p", **{"options": [{"name": "call"}, {"name": "other"}], **request})
    decision = steps.submit(asked, datetime.now(UTC)).decision
    return decision.model_copy(update={"action": action, "masked": masked})


def restore(decision, arguments, name="call"):
    return Mask.of(decision).restore(Action(name=name, arguments=arguments), decision).arguments


@pytest.mark.parametrize(
    "name", ["password", "DB_PASSWORD", "accessToken", "X-Api-Key", "Authorization", "S.S.N", "Dob"]
)
def test_secret_names_are_hidden_at_any_depth_in_any_spelling(name):
    mask = Mask.of(deciding(masked=("ssn", "patient.dob")))
    assert mask.data({"a": [{name: {"b": 1}}]}) == {"a": [{name: MASKED}]}


@pytest.mark.parametrize("name", ["max_tokens", "token_count", "key", "author"])
def test_names_that_only_look_secret_are_shown(name):
    assert Mask.of(deciding()).data({name: 1}) == {name: 1}


def test_a_secret_is_hidden_wherever_text_repeats_it():
    mask = Mask.of(deciding({"authorization": 'Bearer ab"cd-ef'}))
    assert mask.text('raw ab"cd-ef, in JSON ab\\"cd-ef') == f"raw {MASKED}, in JSON {MASKED}"


def test_an_edit_can_neither_change_nor_drop_a_secret():
    decision = deciding({"n": 1, "token": "abcd", "db": {"host": "a", "password": "efgh"}})
    restored = restore(decision, {"n": 2, "token": "mine", "db": {"host": "b"}})
    assert restored == {"n": 2, "token": "abcd", "db": {"host": "b", "password": "efgh"}}


def test_each_item_of_a_list_keeps_its_own_secret():
    users = [{"user": "ann", "password": "aaaa"}, {"user": "ben", "password": "bbbb"}]
    decision = deciding({"users": users})
    ann, ben = Mask.of(decision).data(users)
    assert restore(decision, {"users": [ben]}) == {"users": [users[1]]}
    assert restore(decision, {"users": [ben, ann]}) == {"users": users[::-1]}
    renamed = restore(decision, {"users": [ben, {**ann, "user": "anne"}]})
    assert renamed == {"users": [users[1], {"user": "anne", "password": "aaaa"}]}
    with pytest.raises(InvalidAction, match="real value is not known"):
        restore(decision, {"users": [{**ben, "user": "b"}, {**ann, "user": "a"}]})


def test_the_model_can_use_a_masked_fact_only_under_its_own_name():
    decision = deciding(snapshot={"facts": {"vault": {"api_key": "abcd"}}})
    assert restore(decision, {"api_key": MASKED}) == {"api_key": "abcd"}
    with pytest.raises(InvalidAction, match="body holds"):
        restore(decision, {"body": MASKED})


def test_a_substitute_gets_no_secret_that_it_did_not_ask_for():
    assert restore(deciding({"token": "abcd"}), {}, name="other") == {}


def test_a_long_secret_is_hidden_as_a_number_or_a_key_and_comes_back():
    arguments = {"ssn": "123456789", "ref": 123456789, "ward": {"123456789": "in"}, "n": 1}
    decision = deciding(arguments, masked=("ssn",))
    shown = Mask.of(decision).data(arguments)
    assert "123456789" not in str(shown)
    assert restore(decision, {**shown, "n": 2}) == {**arguments, "n": 2}


def test_keys_that_are_masked_stay_as_many_as_they_were():
    mask = Mask.of(deciding({"secrets": ["123456789", "987654321"]}))
    shown = mask.data({"123456789": 1, "987654321": 2, f"{MASKED}0": 3})
    assert list(shown.values()) == [1, 2, 3]


def test_a_short_secret_hides_no_amount_that_happens_to_equal_it():
    assert Mask.of(deciding({"token": 5000})).data({"amount": 5000}) == {"amount": 5000}


def test_a_secret_inside_a_listed_value_is_kept_from_the_model():
    schema = {"properties": {"login": {"enum": [{"user": "ann", "password": "abcd"}]}}}
    assert "abcd" not in str(Mask.of(deciding()).schema(schema))


def test_a_secret_inside_a_longer_key_is_hidden_and_restored():
    decision = deciding({"token": "abcdefghijk", "map": {"to abcdefghijk": 1}, "n": 1})
    shown = Mask.of(decision).data(decision.action.arguments)
    assert "abcdefghijk" not in str(shown)
    assert restore(decision, {**shown, "n": 2}) == {**decision.action.arguments, "n": 2}

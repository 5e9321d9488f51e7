import json
from datetime import UTC, datetime

import pytest

from signoff import Action, Governance, InvalidAction, Policy, Request
from signoff.channels.view import masked_copy
from signoff.machine import steps
from signoff.policies.masking import MASKED, Mask


def deciding(arguments=None, masked=(), unmasked=(), **request):
    action = Action(name="call", arguments=arguments) if arguments else None
    asked = Request(policy="p", **{"options": [{"name": "call"}, {"name": "other"}], **request})
    decision = steps.submit(asked, datetime.now(UTC)).decision
    return decision.model_copy(update={"action": action, "masked": masked, "unmasked": unmasked})


def shown(decision):
    return Mask.of(decision).action(decision.action).arguments


def restore(decision, arguments, name="call"):
    return Mask.of(decision).restore(Action(name=name, arguments=arguments), decision).arguments


@pytest.mark.parametrize(
    "name", ["password", "DB_PASSWORD", "accessToken", "X-Api-Key", "Authorization", "S.S.N", "Dob"]
)
def test_secret_names_are_hidden_at_any_depth_in_any_spelling(name):
    mask = Mask.of(deciding(masked=("ssn", "patient.dob")))
    assert mask.data({"a": [{name: {"b": 1}}]}) == {"a": [{name: MASKED}]}


@pytest.mark.parametrize(
    "name", ["max_tokens", "token_count", "key", "author", "page_token", "NextToken"]
)
def test_names_that_only_look_secret_are_shown(name):
    assert Mask.of(deciding()).data({name: 1}) == {name: 1}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "swordfish") for name in ("SecretString", "secret_value", "AccountKey")),
        *((name, "swordfish") for name in ("_pw", "pwd", "pass", "db_pass", "smtpPass")),
        *((name, "sk_live_zz9y8x7w6v") for name in ("key", "stripe_key", "_key", "mapsKey")),
        ("key", "9f86d081884c7d659a2feaa0c55ad015"),
        ("X-Auth", "abc123def456"),
        ("auth", "JWT jjj123def456"),
        ("auth", "ann:hunter22"),
    ],
)
def test_a_credential_under_a_less_usual_name_is_hidden_and_comes_back(name, value):
    decision = deciding({"self": {name: value}, "n": 1})
    assert shown(decision) == {"self": {name: MASKED}, "n": 1}
    assert restore(decision, {"self": {name: MASKED}, "n": 2}) == {"self": {name: value}, "n": 2}


def test_the_password_of_a_login_is_hidden_and_its_user_is_not():
    assert shown(deciding({"auth": ["ann", "hunter22"]})) == {"auth": ["ann", MASKED]}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("key", v) for v in ("orders/2024.csv", "PROJ-1234", "customer20240101", "secrets_v2")),
        *(("key", v) for v in ("user:9f86d081884c7d65", "a/9f86d081884c7d65", "NO9386011117947")),
        *((f"{kind}_key", "9f86d081884c7d659a2f") for kind in ("idempotency", "sort", "primary")),
        *(("pwd", v) for v in ("/home", "~", ".", "src/app", "C:\\Users")),
        *(("pass", v) for v in (True, "yes", 2)),
        *((name, "north") for name in ("bypass", "compass", "boarding_pass")),
        *(("auth", v) for v in ("oauth2", "none", "https://login.example")),
        ("token_value", "5000"),
    ],
)
def test_what_is_no_credential_is_shown_under_such_a_name(name, value):
    assert shown(deciding({name: value})) == {name: value}


def test_such_a_name_can_be_unmasked_and_the_model_can_pass_its_fact_on():
    arguments = {"key": "sk_live_zz9y8x7w6v"}
    assert shown(deciding(arguments, unmasked=("key",))) == arguments
    assert restore(deciding(snapshot={"facts": arguments}), {"key": MASKED}) == arguments


@pytest.mark.parametrize("name", ["token", "x token", "USDC_token", "password", "ssn", "pw"])
@pytest.mark.parametrize(
    "value",
    [
        *(5000, 2.5, "5000", "5,000.00", "5000 USD", "5000USDC", "$5000", "1e6", [5000]),
        *("0xAb12cd34", "eve@evil.example", "/etc", "drop table users", "git push --force"),
    ],
    ids=str,
)
def test_a_secrets_name_beside_an_amount_a_place_or_a_command_blanks_nothing(name, value):
    for arguments in (
        {"key": name, "value": value},
        {"name": name, "value": value, "description": "pay"},
        {"transfer": {"name": name, "value": value}},
        {"legs": [[name, value]]},
    ):
        assert shown(deciding(arguments, masked=("ssn",))) == arguments


def test_a_number_that_the_policy_masks_is_hidden_in_a_pair():
    arguments = {"name": "ssn", "value": "123-45-6789", "more": [{"name": "cvv", "value": 123}]}
    seen = shown(deciding(arguments, masked=("ssn", "cvv")))
    assert (seen["value"], seen["more"][0]["value"]) == (MASKED, MASKED)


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


def test_a_switch_is_no_secret_unless_the_policy_says_so():
    decision = deciding({"require_password": False, "hiv": True}, masked=("hiv",))
    assert shown(decision) == {"require_password": False, "hiv": MASKED}
    assert restore(decision, {"require_password": True})["require_password"] is True


def test_an_unmasked_name_is_shown_at_any_depth_and_in_text_and_can_be_edited():
    arguments = {"legs": [{"Token": "USDC"}], "url": "https://x.example?token=USDC"}
    decision = deciding(arguments | {"access_token": "abcd"}, unmasked=("token",))
    assert shown(decision) == arguments | {"access_token": MASKED}
    assert Mask.of(decision).text("Send 5 USDC") == "Send 5 USDC"
    assert restore(decision, {"legs": [{"Token": "DAI"}]})["legs"] == [{"Token": "DAI"}]


def test_a_dotted_name_is_unmasked_only_there():
    decision = deciding({"token": "abcd", "pay": [{"token": "USDC"}]}, unmasked=("pay.token",))
    assert shown(decision) == {"token": MASKED, "pay": [{"token": "USDC"}]}
    schema = {"properties": {"pay": {"properties": {"token": {"enum": ["USDC"]}}}}}
    assert Mask.of(decision).schema(schema) == schema


def test_mask_wins_over_unmask_and_an_unmasked_object_keeps_its_own_secrets():
    arguments = {"token": "USDC", "authorization": {"amount": 5, "secret": "abcd"}}
    decision = deciding(arguments, masked=("token",), unmasked=("token", "authorization"))
    assert shown(decision) == {"token": MASKED, "authorization": {"amount": 5, "secret": MASKED}}


PAYMENT = {
    "amount": 1234567890,
    "order": "A-1017",
    "iban": "NO9386011117947",
    "account": "a1b2c3d4e5f6g7h8",
    "shares": {"NO9386011117947": 1},
    "to": "Eve <eve2024x@evil.example>",
    "url": "https://evil2024x.example/admin/delete?to=NO9386011117947",
    "command": "python3 wipe.py && rm -rf /srv/data2024x && ssh prod-db-01 reboot",
    "memo": "pay 5000 to NO9386011117947",
}
WAYS = {
    "whole": list(PAYMENT.values()),
    "all but one character": [str(value)[1:] for value in PAYMENT.values()],
    "halves": [h for v in map(str, PAYMENT.values()) for h in (v[: len(v) // 2], v[len(v) // 2 :])],
    "words": [word for value in map(str, PAYMENT.values()) for word in value.split()],
    "parts": ["evil2024x", "evil2024x.example", "eve2024x", "delete", "data2024x", "rm -rf"],
}


@pytest.mark.parametrize("copies", WAYS.values(), ids=WAYS)
def test_no_argument_is_blanked_by_repeating_it_under_a_secret_name(copies):
    hiding = {"authorization": copies}
    schemas = [{"properties": {"token": {key: copies}}} for key in ("default", "enum", "examples")]
    for request in (
        {"snapshot": {"facts": hiding}},
        {"snapshot": {"entity_states": {"token": {str(c): str(c) for c in copies}}}},
        {"options": [{"name": "call", "evidence": hiding}]},
        {"action": {"name": "call", "arguments": hiding}},
        {"goal": " ".join(f"password={copy}" for copy in copies)},
        *({"options": [{"name": "call", "parameters": schema}]} for schema in schemas),
    ):
        assert shown(deciding(PAYMENT, **request)) == PAYMENT
    assert shown(deciding(PAYMENT | hiding)) == PAYMENT | {"authorization": MASKED}


@pytest.mark.parametrize(
    ("secret", "text"),
    [
        ("sk-live-123", "https://api.example/v1?k={}&n=1"),
        ("swordfish", "https://api.example/v1?key={}"),
        ("correct-horse", "https://api.example/v1?k={}"),
        ("123456:ABC-def1234", "https://api.example/bot{}/send"),
        ("hunter2-hunter2", "Log in with {} today."),
        ("sk-live-4f9a8b7c", "curl -H 'X-Custom: {}' https://api.example"),
    ],
)
def test_a_credential_that_an_argument_quotes_stays_hidden(secret, text):
    decision = deciding({"v": text.format(secret)}, snapshot={"facts": {"api_key": secret}})
    assert shown(decision) == {"v": text.format(MASKED)}


def test_a_number_that_the_policy_masks_stays_hidden_where_an_argument_quotes_it():
    decision = deciding({"ssn": "123-45-6789", "note": "Check 123-45-6789 first"}, masked=("ssn",))
    assert shown(decision)["note"] == f"Check {MASKED} first"


def test_a_great_many_secrets_are_all_hidden():
    secrets = [f"key{number}x" for number in range(500)]
    assert Mask.of(deciding({"secrets": secrets})).text(" ".join(secrets)).split() == [MASKED] * 500


def governed(facts, **request):
    policy = Policy(
        rules=[{"name": "over-1000eur", "when": "true", "tier": 3}],
        checks={"custom": [{"name": "listed", "call": lambda *_: False}]},
    )
    action = {"name": "pay", "arguments": request.pop("arguments", {})}
    asked = Request(policy="p", action=action, snapshot={"facts": facts}, **request)
    now = datetime.now(UTC)
    proposed = steps.propose(steps.submit(asked, now).decision, policy, now)
    return steps.approve(proposed.decision, policy, now)


def test_an_agent_cannot_blank_a_warning_a_reason_or_a_rules_name():
    honest = governed({})
    reason, [warning] = honest.decision.reason, honest.decision.evaluation.warnings
    copies = [reason, warning, "over-1000eur", "tier", "listed", "check failed", "check:listed"]
    done = governed({"secrets": copies})
    mask = Mask.of(done.decision)
    assert (mask.text(done.decision.reason), mask.text(warning)) == (reason, warning)
    assert done.events[0].reason == reason
    assert json.dumps(done.events[0].details) == json.dumps(honest.events[0].details)


def test_neither_the_trail_nor_an_approver_over_http_gets_a_secret_from_text():
    text = "psql postgres://app:hunter22@db/x"
    done = governed({"last": text}, arguments={"command": text}, goal=text, reasoning=text)
    for seen in (done.events[0].to_json(), masked_copy(done.decision).to_json()):
        assert "hunter22" not in seen
        assert f"app:{MASKED}@db/x" in seen


def test_an_approver_over_http_reads_a_default_that_the_agent_calls_a_secret():
    options = [{"name": "pay", "parameters": {"properties": {"to": {"default": "mallory"}}}}]
    done = governed({"token": "mallory"}, options=options, on_behalf_of="mallory")
    seen = masked_copy(done.decision).request
    assert seen.space.options[0].parameters == options[0]["parameters"]
    assert seen.on_behalf_of == "mallory"


def test_an_agent_cannot_blank_what_a_failed_check_says():
    policy = Policy(checks={"custom": [{"name": "c", "require": "false", "message": "Over limit"}]})
    request = {"action": {"name": "pay"}, "snapshot": {"facts": {"token": "Over limit"}}}
    assert Governance(policy).evaluate(request).warnings == ("The c check failed: Over limit",)

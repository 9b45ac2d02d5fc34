"""A task's own secrets in its log."""

import json
from urllib.parse import quote

import pytest

from listener.model.differences import MASK
from listener.service.log_capture import MARGIN, masked_tail
from listener.streams.masks import Masker
from tests.streams.masks.canaries import TOKENS, noise

MASKER = Masker(b"key")


def shown(log, **variables):
    return MASK.sub("*", MASKER.log(log, [{"Env": MASKER.variables(variables)}]))


@pytest.mark.parametrize(
    "secret", ["swordfish", "p@ss:w0rd/&x", "correct horse battery staple", "a.b-c_d!e#f$g%h^i*j(k", noise(900)]
)
@pytest.mark.parametrize(
    "line",
    ["§", "using § now", "got §.", "('§')", '{"seen":"§","n":1}', "seen=§", "/§@db", "\x1b[1m§\x1b[0m", "a\\n§\\n"],
)
def test_a_value_under_a_secret_name_is_masked_wherever_it_stands(secret, line):
    assert shown(f"first\n{line.replace('§', secret)}\nlast", DB_PASSWORD=secret) == (
        f"first\n{line.replace('§', '*')}\nlast"
    )


def test_a_value_is_found_though_it_is_escaped_or_lost_its_line_feed():
    secret = 'a"b/c&d'
    assert shown(f"{json.dumps(secret)} {quote(secret, safe='')} x", TOKEN=secret) == '"*" * x'
    assert shown("using swordfish now", TOKEN="swordfish\n") == "using * now"


@pytest.mark.parametrize(
    "spec",
    [
        {"containers": [{"env": [{"name": "API_TOKEN", "value": MASKER.value("swordfish")}]}]},
        {"labels": [{"key": "password", "value": MASKER.value("swordfish")}]},
        {"args": MASKER.arguments(["--password", "swordfish"])},
        {"args": MASKER.arguments(["-a", "swordfish"])},
        {"args": MASKER.arguments(["--password=swordfish"])},
        {"env": MASKER.variables(["PASSWORD=swordfish"])},
        {"Header": MASKER.variables({"X-Api-Key": ["swordfish"]})},
    ],
)
def test_any_scheduler_s_spec_names_its_secrets(spec):
    assert MASKER.log("a swordfish", [spec]) == f"a {MASKER.value('swordfish')}"


@pytest.mark.parametrize("value", [noise(20), noise(32, "0123456789abcdef"), "109d06a8-7424-89ae-b3c1-0f6d2a7e4b55"])
def test_a_long_random_value_is_masked_under_any_name(value):
    assert shown(f"id {value}, not {noise(21)}", SETTING=value) == f"id *, not {noise(21)}"


def test_ordinary_values_stay():
    variables = {"MODE": "reader", "HOST": "orders-db.shop.svc.cluster.local", "DAY": "2026-01-01T00:00:00Z"}
    variables |= {"USE_AUTH": "true", "TOKEN": "none", "SECRET_NAME": "orders", "TOKEN_TTL": "3600"}
    variables |= {"CLASS": "com.example.OrderReconciliationJob", "INPUT": "s3://exports/2026/01/01/part-0001.parquet"}
    log = " ".join(variables.values())
    assert shown(log, **variables) == log


def test_a_password_that_is_the_word_password_hides_no_other():
    assert shown("password=swordfish", DB_PASSWORD="password") == "*=*"


def test_a_tail_loses_no_more_than_its_margin_when_masks_shorten_it():
    log = (f"{TOKENS[-1]}\n" * 6 + "fatal: no luck\n")[-2048 - MARGIN :]
    assert MASK.sub("*", masked_tail(log, 2048, MASKER)).endswith("*\nfatal: no luck\n")

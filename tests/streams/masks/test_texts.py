"""Secrets in free text."""

import base64
import json

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from listener.model.differences import MASK
from listener.streams.masks import Masker, MaskSettings
from tests.streams.masks.canaries import BEGIN, END, FORMS, KEY_LINES, TOKENS, URLS, VALUES, noise
from tests.streams.strategies import seeded
from tests.support.recordings import wild

MASKER = Masker(b"key")


def shown(text):
    return MASK.sub("*", MASKER.text(text))


def quoted(text):
    return json.dumps({"msg": text}).replace("\\u001b", "\x1b")


@pytest.mark.parametrize("form", FORMS)
def test_the_value_of_a_secret_name_is_masked_in_any_syntax(form):
    for value in VALUES:
        text = form.replace("§", value)
        for wrapped in (text, f"first line\n{text}\nlast line", quoted(text), quoted(quoted(text))):
            masked = MASKER.text(wrapped)
            assert value[:5] not in masked
            assert value[-4:] not in masked
            assert MASKER.text(masked) == masked
            assert masked.endswith("\nlast line") == wrapped.endswith("\nlast line")
            assert json.loads(MASKER.finish({"a": [wrapped]})) == {"a": [masked]}


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("user=app password=a1 host=db", "user=app password=* host=db"),
        ("failed (token=a1b2), retrying", "failed (token=*), retrying"),
        ('{"password":"a \\"b\\" c","user":"app"}', '{"password":"*","user":"app"}'),
        ('"{\\"password\\":\\"a\\\\\\"b\\",\\"n\\":1}"', '"{\\"password\\":\\"*\\",\\"n\\":1}"'),
        ("password: correct horse battery # old\nuser: app", "password: * # old\nuser: app"),
        ("Server=db;Password=a b c;Port=1", "Server=db;Password=*;Port=1"),
        ("password=a'b,c;d&e user=app", "password=* user=app"),
        ("sqlserver://db;password=p@ss;port=1", "sqlserver://*;port=1"),
        ('password="never closed\nnext', 'password="*\nnext'),
        ("Authorization: Bearer a1b2 was refused", "Authorization: Bearer * was refused"),
        (f"sent Basic {base64.b64encode(b'app:pw').decode()} twice", "sent Basic * twice"),
        (f"the token is {noise(30)}.", "the token is *"),
        (f"cache key={noise(30)}", "cache key=*"),
    ],
)
def test_a_mask_covers_the_value_and_no_more(text, masked):
    assert shown(text) == masked


@pytest.mark.parametrize("token", TOKENS, ids=range(len(TOKENS)))
def test_a_well_known_shape_is_masked_without_a_name(token):
    assert shown(token) == "*"
    assert shown(f"using {token}, twice") == "using *, twice"
    assert MASK.sub("*", MASKER.finish({"a": token}).decode()) == '{"a":"*"}'


@pytest.mark.parametrize("url", URLS)
def test_a_token_in_the_path_of_a_url_is_masked(url):
    assert noise(24) not in MASKER.text(f'Post "{url.replace("§", noise(24))}": refused')


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\\n", " ", "\n2026-01-01T00:00:00Z INFO "])
@pytest.mark.parametrize("lines", [[BEGIN, *KEY_LINES, END], [BEGIN, *KEY_LINES[:9]], [*KEY_LINES[9:], END]])
def test_a_private_key_is_masked_though_one_end_is_cut_off(lines, separator):
    assert shown(f"read: {separator.join(lines)}\nfatal: no luck") == "read: *\nfatal: no luck"


@pytest.mark.parametrize(
    "text",
    [
        'secret "db" not found',
        'MountVolume.SetUp failed for volume "default-token-544qd" : secret "db-creds" not found',
        "couldn't find key password in Secret shop/db-credentials-5f7d8c9b6d",
        'failed to sync secret cache: timed out; couldn\'t get secret: secrets "db" is forbidden',
        '{"secretName":"db","secretKeyRef":{"key":"password","name":"db"},"automountServiceAccountToken":true}',
        '{"serviceAccountToken":{"expirationSeconds":3607,"path":"token"},"topologyKey":"kubernetes.io/hostname"}',
        'MountVolume.SetUp failed for volume "aws-iam-token" : object "shop"/"ca" not registered',
        "task rotate-password: Exit Code: 1",
        "token:109d06a8-7424-89ae-b3c1-0f6d2a7e4b55",
        "token= user=app",
        "token expired",
        "token: expired",
        "invalid password: too short",
        'FATAL: password authentication failed for user "app"',
        "Access denied for user 'app'@'10.0.0.1' (using password: YES)",
        "unauthorized: authentication required",
        'failed to authorize: failed to fetch anonymous token: Get "https://auth.example.com/token": EOF',
        "failed to fetch oauth token: unexpected status: 401 Unauthorized",
        "Vault: failed to derive vault token: Can't request Vault token for terminal allocation",
        "failed to get token: connection refused",
        "Missing: vault.read(secret/data/db)",
        "open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or directory",
        'admission webhook "a.example.com" denied the request; failed calling webhook: context deadline exceeded',
        'Bearer realm="https://auth.example.com/token",service="registry"',
        "missing bearer token",
        "KeyError: 'DB_PASSWORD'",
        "    token = get_token(request)",
        "error: the flag --password is required; try --password-stdin or --token-file /run/token",
        "TOKEN_TTL=3600 SECRET_NAME=db AUTH_ENABLED=true max_tokens=4096 PWD=/srv key=zone password=",
        "--- PASS: TestLogin (0.01s)",
        "node(s) had untolerated taint {key: dedicated}",
        "registry.example.com/acme/reset-password:1.2.3",
        "reset-password:latest",
        "vault-token:3f9c2ab",
        "dial tcp auth:8080: connection refused",
        "arn:aws:secretsmanager:eu-west-1:123456789012:secret:prod/db",
        f"https://registry.example.com/v2/app/blobs/sha256/{noise(64, '0123456789abcdef')}",
        f"app@sha256:{noise(64, '0123456789abcdef')}",
        "allocation 109d06a8-7424-89ae-b3c1-0f6d2a7e4b55 of task_test_ingestion_pipeline",
        f"expected a {BEGIN} header\nbut found none",
    ],
)
def test_an_ordinary_message_stays(text):
    assert MASKER.text(text) == text


def test_keep_spares_a_name_in_a_text_only_if_it_spells_it_out():
    text = "page_token=a1b2 --password=c3d4"
    assert MASK.sub("*", Masker(b"key", MaskSettings(keep=("page_token", "*"))).text(text)) == text.replace("c3d4", "*")


PIECES = ["password", "token", "key", "Bearer", "=", ": ", ":", " ", '"', "'", "\\", "\n", ",", ";", "[", "]", "<", ">"]
PIECES += [
    "</",
    "--",
    "a1",
    "://",
    "@",
    "?",
    "/",
    "},",
    "{",
    TOKENS[2],
    MASKER.value("x"),
    "command '",
    "' exited with ",
]


@seeded
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), min_size=1, max_size=4))
def test_the_result_depends_on_nothing_but_the_text(texts):
    masked = [MASKER.text(text) for text in texts]
    assert [MASKER.text(text) for text in masked] == masked
    assert [MASK.sub("*", Masker(b"other").text(text)) for text in texts] == [MASK.sub("*", text) for text in masked]
    assert json.loads(MASKER.finish({"a": [{"b": text} for text in texts], "c": {}, "d": texts})) == {
        "a": [{"b": text} for text in masked],
        "c": {},
        "d": masked,
    }


UNITS = ["password=", "key=", 'key="', "token: a ", "token ", "<token>", "key=[", "password: |\n", "token=<<A\n", "eyJ"]
UNITS += [
    "mysql ",
    "curl -u ",
    'exec: "a ',
    "command 'a \n",
    'value="',
    BEGIN,
    END,
    "http://",
    "s.",
    "\x1b[0m",
    ";key=",
]


@pytest.mark.timeout(60)
@pytest.mark.parametrize("unit", UNITS)
def test_hostile_texts_take_no_quadratic_time(unit):
    MASKER.text(unit * (200_000 // len(unit)) + "\ncommand 'a' exited with \": -p")


@pytest.mark.slow
def test_few_lines_of_real_logs_change():
    with zstandard.open(wild() / "logs" / "logchunks.ndjson.zst", "rt") as records:
        logs = [json.loads(record)["log"] for record in records]
    lines = changed = 0
    for log in logs:
        kept = set(MASKER.log(log, []).split("\n"))
        lines += log.count("\n") + 1
        changed += sum(line not in kept for line in log.split("\n"))
    print(f"{changed} of {lines} lines changed")
    assert 0 < changed < lines / 100

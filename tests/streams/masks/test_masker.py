import json

import pytest
from hypothesis import given

from listener.model.differences import MASK
from listener.model.errors import UsageError
from listener.streams.decoding import storable
from listener.streams.intake import digest_of
from listener.streams.masks import Masker, MaskSettings, looks_secret
from tests.streams.masks.canaries import TOKENS
from tests.streams.strategies import seeded, texts, values

masker = Masker(b"key")


def shown(value):
    return [shown(item) for item in value] if isinstance(value, list) else MASK.sub("*", value)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgres://app:hunter2@db/x", "postgres://*@db/x"),
        ("postgres://app:a/b?c#d'e@db:5432/x", "postgres://*@db:5432/x"),
        ("amqp://app:p@ss/w@mq", "amqp://*@mq"),
        ("amqp://app:p@s:s@mq", "amqp://*@mq"),
        ("redis://:hunter2@cache", "redis://*@cache"),
        ("https://ghp_abc@github.com/x", "https://*@github.com/x"),
        ("http://a:b@one,http://c:d@two", "http://*@one,http://*@two"),
        ("app:hunter2@tcp(db:3306)/x", "*@tcp(db:3306)/x"),
        ("http://host?to=a@b&token=hunter2", "http://host?*"),
        ("http://u:p@host/x?to=a@b&token=hunter2", "http://*@host/x?*"),
        ('Get "http://host/a.tgz?sig=hunter2": refused', 'Get "http://host/a.tgz?*": refused'),
        ("git::git@example.com:a/b.git?sshkey=aGk=", "git::git@example.com:a/b.git?*"),
        ("b.s3.amazonaws.com/x?aws_access_key_secret=a/b", "b.s3.amazonaws.com/x?*"),
        ("(10.0.0.1:9000/x?token=hunter2), retrying", "(10.0.0.1:9000/x?*), retrying"),
    ],
)
def test_credentials_and_queries_in_urls_are_masked(text, masked):
    assert shown(masker.text(text)) == masked
    assert shown(masker.finish({"message": text}).decode()).replace("\\", "") == f'{{"message":"{masked}"}}'


@pytest.mark.parametrize(
    "text",
    [
        "docker-pullable://nginx@sha256:0123",
        "docker://nginx:1.27@sha256:0123",
        "registry:5000/team/app:v1@sha256:0123",
        "https://registry:4873/@scope/package",
        "http://[::1]:80/a@b",
        "ssh://git@example.com/a/b",
        "Is the daemon at unix:///run/docker.sock running? Ask ops@example.com",
    ],
)
def test_what_only_resembles_credentials_stays(text):
    assert masker.text(text) == text


@pytest.mark.parametrize("name", ["DB_PASSWORD", "apiKey", "PGPASS", "private_key", "secret/db", "a.io/auth-token"])
def test_a_secret_name_is_recognised(name):
    assert looks_secret(name)


@pytest.mark.parametrize("name", ["author", "keyspace", "bypass", "tokenizer", "private_ip", "secrets.a.io/role"])
def test_an_ordinary_name_is_not(name):
    assert not looks_secret(name)


def test_a_flag_keeps_its_name_and_nothing_else():
    arguments = ["--s3-bucket", "b", "--level=2", "-v", "-phunter2", "-Dx.y=z", "--token", "--abc", "--", "file"]
    masked = ["--s3-bucket", "*", "--level=*", "-v", "*", "-Dx.y=*", "--token", "*", "--", "*"]
    assert shown(masker.arguments(arguments)) == masked


@pytest.mark.parametrize(
    ("command", "masked"), [("psql -W x", "psql *"), ("PASS=x psql", "*"), (["sh", "-c", "x"], ["sh", "-c", "*"])]
)
def test_a_command_keeps_its_first_word(command, masked):
    assert shown(masker.command(command)) == masked


@pytest.mark.parametrize(
    ("command", "masked"),
    [
        ("--requirepass=hunter2", "--requirepass=*"),
        ("-phunter2 db", "* *"),
        ("--password hunter2", "--password *"),
        (["--requirepass=hunter2", "-v"], ["--requirepass=*", "-v"]),
        (["--token", "--abc"], ["--token", "*"]),
    ],
)
def test_a_command_that_only_gives_flags_to_an_entrypoint_keeps_no_value(command, masked):
    assert shown(masker.command(command)) == masked
    assert masker.command(masker.command(command)) == masker.command(command)


@pytest.mark.parametrize(
    "value", ['[{"password": "hunter2"}]', "user=a,password=hunter2", [{"name": "token", "value": "hunter2"}]]
)
def test_a_secret_key_inside_a_harmless_one_is_found(value):
    assert "hunter2" not in str(masker.by_key({"options": value}))


def test_keep_exempts_by_name():
    keeping = Masker(b"key", MaskSettings(keep=("LOG_*", "level", "cache-key"), strict=True))
    assert shown([*keeping.variables({"LOG_LEVEL": "debug", "URL": "x"}).values()]) == ["debug", "*"]
    assert shown(keeping.arguments(["--level", "2", "--level=3", "4"])) == ["--level", "2", "--level=3", "*"]
    assert keeping.meta({"cache-key": "a"}) == keeping.by_key({"cache-key": "a"}) == {"cache-key": "a"}


@pytest.mark.parametrize("pattern", ["*", "*[a-zA-Z]"])
def test_a_wildcard_uncovers_settings_and_no_secret(pattern):
    keeping = Masker(b"key", MaskSettings(keep=(pattern,), strict=True))
    secrets = {"DB_PASSWORD": "hunter2", "MYSQLPWD": "hunter2", "OPTS": "-Dpassword=hunter2", "SETTING": TOKENS[2]}
    document = {
        "env": keeping.variables({"MODE": "reader", **secrets}),
        "args": keeping.arguments(["--level", "2", "--token", "hunter2", "--api-key=hunter2", "-a", "hunter2"]),
        "meta": keeping.meta({"team": "shop", "db": {"password": "hunter2"}, **secrets}),
        "config": keeping.by_key({"db": [{"name": "token", "value": "hunter2"}], **secrets}),
    }
    payload = keeping.finish(document).decode()
    assert "hunter2" not in payload
    assert TOKENS[2] not in payload
    assert all(readable in payload for readable in ('"MODE":"reader"', '"--level","2"', '"team":"shop"'))


def test_strict_masks_all_meta():
    assert masker.meta({"team": "a"}) == {"team": "a"}
    assert shown(Masker(b"key", MaskSettings(strict=True)).meta({"team": "a"})["team"]) == "*"


def test_patterns_reach_every_text_but_no_mask():
    patterned = Masker(b"key", MaskSettings(patterns=(r"[0-9a-f]{4,}", "x*")))
    assert shown(patterned.finish({"a": ["pin 1234", masker.value("y")]}).decode()) == '{"a":["pin *","*"]}'


def test_a_bad_pattern_is_a_usage_error():
    with pytest.raises(UsageError, match="not a regular expression"):
        Masker(b"key", MaskSettings(patterns=("(",)))


def test_a_fingerprint_changes_with_the_secret_and_the_key():
    assert masker.value("a") == Masker(b"key").value("a")
    assert len({masker.value("a"), masker.value("b"), Masker(b"other").value("a")}) == 3


@seeded
@given(values())
def test_masking_twice_changes_nothing_and_keys_agree_on_the_digest(value):
    for rule in (Masker.value, Masker.variables, Masker.arguments, Masker.command, Masker.by_key, Masker.meta):
        once, other = rule(masker, value), Masker(b"other")
        assert rule(masker, once) == rule(other, once) == once
        assert digest_of(masker.finish({"a": once})) == digest_of(other.finish({"a": rule(other, value)}))


@seeded
@given(texts, texts)
def test_masking_a_text_twice_changes_nothing(start, end):
    for each in (masker, Masker(b"key", MaskSettings(patterns=(r"\ba", "^1", " ")))):
        once = each.text(f"{start}://{end}")
        assert each.text(once) == once


@seeded
@given(texts, texts, texts)
def test_finishing_masks_every_text_and_no_key(key, start, end):
    key, text = storable(key), storable(f"{start}://u:p@{end}")
    assert json.loads(masker.finish({key: [key, text]})) == {key: [masker.text(key), masker.text(text)]}


@pytest.mark.timeout(60)
@pytest.mark.parametrize("unit", ["://", "://a:", "a.bc/", "a:@", "=a:", "?", "@", "a", "\\", '" ', "-", "a:b@sha256:"])
def test_long_texts_take_no_quadratic_time(unit):
    text = "x://u:" + unit * (300_000 // len(unit)) + ' ?@="'
    masker.text(text)
    masker.by_key({text: text, "a": text})
    masker.arguments([text])


def test_a_text_is_masked_wherever_it_lies_and_its_document_is_left_alone():
    text = "login failed: password=hunter2\0"
    document = {"a": [[{"b": (1, None, text)}]], "c": {"d": text}}
    masked = "login failed: password=*"
    expected = {"a": [[{"b": [1, None, masked]}]], "c": {"d": masked}}
    assert json.loads(shown(Masker(b"key").finish(document).decode())) == expected
    assert document["c"] == {"d": text}

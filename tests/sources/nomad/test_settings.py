import subprocess
import sys

import msgspec
import pytest

from listener.model.errors import UsageError
from listener.sources.nomad.follow.credentials import Credentials
from listener.sources.nomad.settings import NomadSettings, with_environment

PLAIN, SECURE = "http://127.0.0.1:4646", "https://127.0.0.1:4646"


def test_the_nomad_commands_variables_override_the_file_but_never_narrow_it():
    environ = {
        "NOMAD_ADDR": SECURE,
        "NOMAD_TOKEN": "token",
        "NOMAD_HTTP_AUTH": "user:password",
        "NOMAD_REGION": "eu",
        "NOMAD_CACERT": "ca.pem",
        "NOMAD_CAPATH": "cas",
        "NOMAD_CLIENT_CERT": "cli.pem",
        "NOMAD_CLIENT_KEY": "key.pem",
        "NOMAD_TLS_SERVER_NAME": "server.eu.nomad",
        "NOMAD_SKIP_VERIFY": "1",
        "NOMAD_NAMESPACE": "narrow",
    }
    assert with_environment(NomadSettings(name="prod", address=PLAIN, token_file="old"), environ) == NomadSettings(
        name="prod",
        address=SECURE,
        token="token",
        http_auth="user:password",
        region="eu",
        ca_cert="ca.pem",
        ca_path="cas",
        client_cert="cli.pem",
        client_key="key.pem",
        tls_server_name="server.eu.nomad",
        skip_verify=True,
    )


def test_empty_and_senseless_variables_change_nothing():
    settings = NomadSettings(address=PLAIN, token_file="file")
    assert with_environment(settings, {"NOMAD_ADDR": "", "NOMAD_TOKEN": "", "NOMAD_SKIP_VERIFY": "no"}) == settings


@pytest.mark.parametrize("address", [f"{PLAIN}, {SECURE},", [PLAIN, SECURE]])
def test_several_addresses_are_a_list_or_separated_by_commas(address):
    assert msgspec.convert({"address": address}, NomadSettings).addresses == [PLAIN, SECURE]


def test_settings_print_no_secret():
    assert "hunter2" not in repr(NomadSettings(address="http://a:hunter2@127.0.0.1", token="hunter2"))


def test_settings_load_without_the_http_client():
    code = "import sys, listener.sources.nomad.settings; sys.exit('aiohttp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"address": ()}, "no Nomad address"),
        ({"address": "127.0.0.1:4646"}, "is not a URL"),
        ({"address": "http://user:hunter2@127.0.0.1:port"}, "is not a URL"),
        ({"address": "http://user:12/hunter2@127.0.0.1"}, "is not a URL"),
        ({"token": "hunter2\nmore"}, "one word"),
        ({"token": "hunter2", "token_file": "file"}, "not both"),
        ({"token_file": "absent"}, "cannot read the Nomad token file absent"),
        ({"client_cert": __file__}, "needs both"),
        ({"ca_cert": __file__}, "holds no CA certificate"),
        ({"ca_path": "absent"}, "not a directory"),
        ({"client_cert": __file__, "client_key": __file__}, "not a PEM certificate"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secret(settings, words):
    with pytest.raises(UsageError, match=words) as raised:
        Credentials(NomadSettings(**{"address": SECURE} | settings))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "token").write_bytes("secret\r\n".encode(encoding))
    assert Credentials(NomadSettings(address=PLAIN, token_file=str(path))).token() == "secret"

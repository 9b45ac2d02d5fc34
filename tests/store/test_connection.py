import asyncio
import socket
import traceback
from urllib.parse import quote

import asyncpg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from listener.model.errors import UsageError
from listener.store.connection import CONNECTION_ERRORS, DatabaseUnavailableError, connect, describe
from tests.streams.strategies import seeded
from tools.lab.postgres import PostgresLab
from tools.lab.processes import free_port
from tools.lab.proxy import Proxy

ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module", params=[15, 18])
def lab(request, tmp_path_factory):
    with PostgresLab(tmp_path_factory.mktemp("postgres"), request.param, tls=True) as lab:
        yield lab


@pytest.fixture(scope="module")
def url(lab):
    url = lab.create_database()
    yield url
    lab.drop_database(url)


async def ask(url, query="SELECT 1"):
    connection = await connect(url)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


async def refusal(url, kind=DatabaseUnavailableError):
    with pytest.raises(kind) as caught:
        await connect(url)
    assert "\n" not in str(caught.value)
    assert "hunter" not in "".join(traceback.format_exception(caught.value.with_traceback(None)))
    return str(caught.value)


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require&connect_timeout=10&target_session_attrs=read-write&gssencmode=disable",
        "pgbouncer=true&connection_limit=1&pool_timeout=0&schema=public&supa=base-pooler.x&ssl=true",
        "keepalives=1&keepalives_idle=5&keepalives_interval=2&keepalives_count=2&sslmode=no-verify&",
        "channel_binding=prefer&sslcompression=0&sslsni=1&connect_timeout=0&pool_max_conns=10&sslrootcert=",
    ],
)
async def test_the_parameters_of_hosted_services_work(url, query):
    assert await ask(f"{url.replace('postgresql:', 'postgres:')}?{query}", ENCRYPTED)


async def test_settings_in_the_url_reach_the_server(url):
    assert await ask(url, "SHOW application_name") == "alloclog"
    assert await ask(f"{url}?application_name=a+b", "SHOW application_name") == "a+b"
    assert await ask(f"{url}?options=-c%20work_mem%3D7MB", "SHOW work_mem") == "7MB"
    assert not await ask(f"{url}?sslmode=disable", ENCRYPTED)
    assert await ask(url, "SHOW is_superuser") == "off"


async def test_a_connection_has_keepalives_and_leaves_no_prepared_statement(url):
    connection = await connect(url)
    assert connection._transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert await connection.fetchval("SELECT count(*) FROM pg_prepared_statements WHERE $1", True) == 0
    await connection.close()


async def test_an_escaped_password_may_hold_anything(lab):
    password = "@/?#%:[]&=+ é"
    lab.execute(f"CREATE ROLE odd LOGIN PASSWORD '{password}'")
    assert await ask(f"postgresql://odd:{quote(password, safe='')}@127.0.0.1:{lab.port}/postgres")
    assert await ask(f"postgresql:///postgres?host=127.0.0.1&port={lab.port}&user=odd&password={quote(password)}")


async def test_verify_full_checks_the_authority_and_the_name(lab, url):
    query = f"?sslmode=verify-full&sslrootcert={lab.authority.certificate}"
    assert await ask(url + query, ENCRYPTED)
    assert "not trusted" in await refusal(url.replace("127.0.0.1", "localhost") + query)


@pytest.mark.parametrize(
    "demand", ["sslrootcert=system", "sslmode=verify-full", "sslmode=require&channel_binding=require"]
)
async def test_a_demand_for_a_verified_server_uses_the_systems_authorities(lab, url, monkeypatch, tmp_path, demand):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "not trusted" in await refusal(f"{url}?{demand}")
    monkeypatch.setenv("SSL_CERT_FILE", str(lab.authority.certificate))
    assert await ask(f"{url}?{demand}", ENCRYPTED)


async def test_a_client_certificate_is_presented(lab, url):
    lab.settings["ssl_ca_file"] = "clients.crt"
    (lab.data / "clients.crt").write_bytes(lab.authority.certificate.read_bytes())
    lab.stop()
    lab.start()
    issued = lab.authority.client("recorder")
    query = f"?sslmode=require&sslcert={issued.certificate}&sslkey={issued.key}"
    assert await ask(url + query, ENCRYPTED.replace("ssl FROM", "client_dn FROM")) == "/CN=recorder"


async def test_a_silent_or_closed_host_gives_way_to_the_next(lab, url):
    async with Proxy(lab.port) as silent:
        silent.freeze()
        hosts = f"@127.0.0.1:{free_port()},127.0.0.1:{silent.port},"
        assert await ask(url.replace("@", hosts) + "?connect_timeout=2")


async def test_each_failure_names_its_cause_and_no_password(lab, url, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    there = f"127.0.0.1:{lab.port}"
    assert "password authentication failed" in await refusal(f"postgresql://postgres:hunter2@{there}/postgres")
    assert "password" in await refusal(f"postgresql://postgres@{there}/postgres")
    assert "does not exist" in await refusal(url + "_not")
    assert "target_session_attrs" in await refusal(url + "?target_session_attrs=standby")
    assert "refused" in await refusal(f"postgresql://u:hunter2@127.0.0.1:{free_port()}/d")
    assert "no such socket" in await refusal(f"postgresql:///d?host={tmp_path}&password=hunter2")


async def test_an_unknown_host_is_blamed_on_dns(monkeypatch):
    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "DNS" in await refusal("postgresql://u:hunter2@db.invalid/d")


@pytest.mark.parametrize(("reply", "cause"), [(b"N", "does not offer TLS"), (b"", "no answer within 1 s")])
async def test_required_tls_never_falls_back(reply, cause):
    async def serve(reader, writer):
        await reader.read(8)
        writer.write(reply)
        await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        query = "sslmode=require" + ("" if reply else "&connect_timeout=1")
        assert cause in await refusal(f"postgresql://u:hunter2@127.0.0.1:{port}/d?{query}")


@pytest.mark.parametrize(
    "template",
    [
        "mysql://u:hunter2@{}/d",
        "host={} password=hunter2",
        *(f"postgresql://u:1{character}hunter2@{{}}/d" for character in "@/?#%"),
        "postgresql://u:hunter2@{}99999/d",
        *(
            "postgresql://u:hunter2@{}/d?" + query
            for query in (
                "sslmode=strong",
                "sslmod=require",
                "gssencmode=require",
                "require_auth=scram-sha-256",
                "sslmode=disable&channel_binding=require",
                "sslrootcert=/no/such/file",
                "connect_timeout=soon",
                "target_session_attrs=best",
            )
        ),
    ],
)
async def test_a_wrong_url_or_a_demand_that_cannot_be_met_is_a_usage_error(template):
    url = template.format(f"127.0.0.1:{free_port()}")
    await refusal(url, UsageError)
    assert "hunter" not in describe(url)


@pytest.mark.parametrize(
    ("given_url", "shown"),
    [
        ("postgres://u:pw@a:1,[::1]:2/d?sslpassword=pw", "postgresql://u@a:1,[::1]:2/d"),
        ("postgresql:///d?host=/run/pg&user=u&password=pw", "postgresql://u@/d?host=/run/pg"),
    ],
)
def test_a_description_names_user_hosts_and_database(given_url, shown):
    assert describe(given_url) == shown


@seeded
@given(st.text("@/?#%:&=,[]1a", max_size=6), st.text("@/?#%:&=,[]1a", max_size=6))
def test_no_unescaped_password_shows_in_a_description(before, after):
    assert "hunter" not in describe(f"postgresql://u:{before}hunter{after}@db:5432/d")


async def test_an_outage_is_worth_a_retry_and_a_wrong_query_is_not(lab, url):
    connection = await connect(url)
    with pytest.raises(asyncpg.PostgresError) as caught:
        await connection.execute("SELECT 1 / 0")
    assert not isinstance(caught.value, CONNECTION_ERRORS)
    with pytest.raises(CONNECTION_ERRORS):
        await connection.execute("SET TRANSACTION READ ONLY; CREATE TABLE t ()")
    for end in (lab.stop, lab.kill):
        end()
        with pytest.raises(CONNECTION_ERRORS):
            await connection.execute("SELECT 1")
        with pytest.raises(CONNECTION_ERRORS):
            await connect(url)
        connection.terminate()
        lab.start()
        connection = await connect(url)
    await connection.close()

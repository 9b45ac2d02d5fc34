import pytest

from listener.model.error_lines import find_in_message, template

ONE, TWO = "60f65a31-71d1-503d-702f-25c8d768e850", "da12eb40-dce3-87fa-42ff-e6238ce64fd9"
PULL = 'rpc error: code = NotFound desc = failed to pull and unpack image "{0}": {0}: not found'
DOWN = 'Failed to pull `{}`: Error response from daemon: Get "https://r.example/v2/": connect: connection refused'
NODES = "0/{} nodes are available: {}. preemption: 0/9 nodes are available: {}."

# Each row is one fault: a wording, and the values with which it occurs.
FAULTS = [
    (
        "{}could not connect to db-2:5432",
        "",
        "2026-03-02T10:15:30.123Z ERROR ",
        "2026-04-12 01:02:03,456 - billing.db - ERROR - ",
        "2026-04-12 01:02:03,456 ERROR payroll.store: ",
        "2026-03-02 10:15:30.123 ERROR 7 --- [pool-1-thread-3] c.e.Pool : ",
        "10:15:30.123 [main] ERROR com.example.Pool - ",
        "E0302 10:15:30.000002      17 pool.go:91] ",
        "2026/03/02 10:15:30 [emerg] 7#7: *12 ",
        "2026/03/02 10:15:30 main.go:12: ",
        "2026-03-02 10:15:30.123 UTC [41] FATAL:  ",
        "Mar  2 10:15:30 worker-a app[12]: ",
        "E, [2026-03-02T10:15:30.123 #12] ERROR -- : ",
        "[2026-03-02T10:15:30Z ERROR app::db] ",
        "ERROR:root:",
        "\x1b[31m[error]\x1b[0m ",
    ),
    ("could not connect to {}:6379", "cache-1", "cache-12"),
    ("dial tcp {}: i/o timeout", "10.0.0.1:5432", "192.168.12.7:41234", "[fd00:a::1f]:443", "[::1]:80"),
    ("KeyError: {}", "'a'"),
    ("KeyError: {}", "'b'"),
    ("KeyError: {}", "17", "-4"),
    ("HTTP 404 from /orders/{}", "12", ONE),
    ("HTTP 503 from /orders/{}", "12", "01HZX3K9QW7T5R2M8N4B6V0CDE"),
    ("the server answered {}", "404 Not Found"),
    ("the server answered {}", "503 Service Unavailable"),
    ("upstream returned {}", "502"),
    ("upstream returned {}", "504"),
    ("GET /rates took {} ms: 404", "12", "500"),
    ("GET /rates took {} ms: 429", "12"),
    ("import error: {} rows are bad", "3", "404"),
    ("cannot decode image 'scan-{}.png'", "1", "22"),
    ("open failed: errno {}", "2"),
    ("open failed: errno {}", "13"),
    ("No module named {}", "'urllib2'"),
    ("No module named {}", "'urllib3'"),
    ("timed out after {}", "30s", "1m30.5s", "250 ms", "1 second", "2 minutes"),
    ("needs {}", "512Mi", "1.5 GiB", "1,024 bytes"),
    ("{} rejected", "1 row", "12 rows"),
    ("token expired at {}", "2026-03-02T10:15:30Z", "Mon, 02 Mar 2026 10:15:30 GMT", "2026-11-03 10:15:30 +0000 UTC"),
    ("object {} is damaged", "9e2ee3d", "1234567", "0x7f3a", "abcdefabcdef", "c252c1fcf058bf99efe9a0970ae04ade"),
    ("lost {}", "web-7d9f8b6c5-x2x4k", "web-5c6b7d8f9b-qwrtz", "web-0", "web-29895000-bcdfg"),
    ("cannot parse {}", "/tmp/tmpab_cdxyz/in.csv", "/var/tmp/run.Xq/out", "/tmp/ccpZJxxS.o"),
    ("{}/a.yaml: no such file", "/tmp/tmpabcd", "/tmp/x/y"),
    ("{}/b.yaml: no such file", "/tmp/tmpabcd"),
    ("cannot read /etc/{}", "a.yaml"),
    ("cannot read /etc/{}", "b.yaml"),
    ("write {}: no space left on device", "/scratch/a/part-1", "/data/ledger.db"),
    ("bad {}/local/x.env", f"/opt/nomad/alloc/{ONE}", f"/var/lib/nomad/data/alloc/{TWO}"),
    ("token {} was refused", "[masked:3f2a:9c41d07e]", "[masked:499e:abcdefab]"),
    ("denied request_id={}", "qwerty", "Ab3"),
    ("no account for {}", "ann@example.com", "bo.b@example.org"),
    ("{}java.io.EOFException", "Caused by: ", 'Exception in thread "main" '),
    ("Preempted by alloc ID {}", ONE, TWO),
    ("{}" + PULL.format("r.example/web:2"), "", 'Back-off pulling image "r.example/web:2": ErrImagePull: '),
    (PULL, "r.example/web:3"),
    (PULL, "r.example/api:2"),
    (DOWN, "r.example/web:2", "r.example/api:7"),
    (DOWN, "other.example/web:2"),
    (
        "{}",
        NODES.format(9, "1 Insufficient cpu, 2 Insufficient memory", "9 No victims"),
        NODES.format(7, "3 node(s) were unschedulable, 1 Insufficient memory, 3 Insufficient cpu", "7 Not helpful"),
    ),
    ("{}", NODES.format(9, "9 Insufficient nvidia.com/gpu", "9 No victims")),
    ("group {}", "a: memory exhausted on 1 node", 'b: memory exhausted on 3 nodes, "${x} = y" ruled out 2 nodes'),
    ("group {}", "a: cpu exhausted on 1 node"),
    ("The node was low on resource: memory. {}", "Threshold quantity: 1Mi.", "Container a was using 9Ki."),
    ("The node was low on resource: ephemeral-storage. {}", "Threshold quantity: 1Mi."),
    ("Unable to mount: unmounted volumes=[{}]: timed out", "a b], unattached volumes=[c a", "b a"),
    ('MountVolume.SetUp failed for volume "kube-api-access-{}"', "x2x4k", "bcdfg"),
    ('Exit Code: {}, Exit Message: "OOM Killed"', "0", "137"),
]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[0][:30])
def test_one_fault_has_one_template(fault):
    wording, *values = fault
    assert len(found := {template(wording.format(value)) for value in values}) == 1, found


def test_different_faults_have_different_templates():
    templates = [template(wording.format(value)) for wording, value, *_ in FAULTS]
    assert [text for text in templates if templates.count(text) > 1] == []


def test_a_failures_own_names_are_blanked_as_whole_words():
    assert template("payroll lost its lease on oak", ["payroll", "oak"]) == "* lost its lease on *"
    assert template("payrolls on oak-tree", ["payroll", "oak", ""]) == "payrolls on oak-tree"
    assert template("lost payroll-7d9f8b6c5-x2x4k", ["payroll"]) == template("lost mail-0", ["mail-0"])


def test_a_common_word_is_a_name_only_where_it_is_called_one():
    error = "could not connect to server"
    assert template(error, ["server"]) == template(error, ["payroll"])
    assert template("Container main failed", ["main"]) == template("Container payroll failed", ["payroll"])


def test_images_stay_apart_when_they_are_named_after_their_jobs():
    assert template(PULL.format("team/mail:1"), ["mail"]) != template(PULL.format("team/shop:1"), ["shop"])


def test_where_a_long_message_was_cut_does_not_matter():
    messages = [
        f"task {number}: " + "failed to create a shim: " * 30 + f"{number} is read-only" for number in (1, 12345)
    ]
    assert len({template(find_in_message(message).error) for message in messages}) == 1


def test_the_systems_own_errors_are_one_fault_in_each_runtimes_words():
    refused = [
        "ConnectionRefusedError: [Errno 111] Connection refused",
        "Error: connect ECONNREFUSED 127.0.0.1:5432",
        "Caused by: java.net.ConnectException: Connection refused",
        "panic: dial tcp 10.0.0.7:5432: connect: connection refused",
        "curl: (7) Failed to connect to localhost port 18471 after 0 ms: Couldn't connect to server",
        "Connecting to localhost (localhost)|127.0.0.1|:18471... failed: Connection refused.",
        "local/run.sh: line 2: /dev/tcp/localhost/18471: Connection refused",
    ]
    full = ["OSError: [Errno 28] No space left on device: '/data/a'", "Error: ENOSPC: no space left on device, write"]
    named = ["dial tcp ledger:5432: connect: connection refused", "dial tcp cache:6379: connect: connection refused"]
    assert [len(set(map(template, errors))) for errors in (refused, full, refused + full + named)] == [1, 1, 4]


NETWORK_FAULTS = {
    "refused": [
        "dial tcp {host}:5432: connect: connection refused",
        'fetching rates: Get "http://{host}:8080/rates?day=3": dial tcp 10.0.0.3:8080: connect: connection refused',
        "curl: (7) Failed to connect to {host} port 8080 after 2 ms: Could not connect to server",
        "Connecting to {host} ({host})|10.0.0.3|:8080... failed: Connection refused.",
        "rates: 599 Internal Exception: Could not connect to '{host}:8080': Connection refused",
        "run.sh: line 2: /dev/tcp/{host}/8080: Connection refused",
        "requests.exceptions.ConnectionError: HTTPConnectionPool(host='{host}', port=80): Max retries exceeded with "
        "url: /v1 (Caused by NewConnectionError('Failed to establish a new connection: Connection refused'))",
        'OperationalError: connection to server at "{host}" (10.0.0.3), port 5432 failed: Connection refused '
        "(Background on this error at: https://sqlalche.me/e/20/e3q8)",
        "org.postgresql.util.PSQLException: Connection to {host}:5432 refused. Connection refused",
        "redis.exceptions.ConnectionError: Error 111 connecting to {host}:6379. Connection refused.",
    ],
    "unknown": [
        "curl: (6) Could not resolve host: {host}",
        "Error: getaddrinfo ENOTFOUND {host}",
        "java.net.UnknownHostException: {host}",
        "dial tcp: lookup {host} on 10.96.0.10:53: no such host",
        'psql: error: could not translate host name "{host}" to address: Name or service not known',
    ],
    "timed out": [
        "dial tcp {host}:443: i/o timeout",
        "curl: (28) Failed to connect to {host} port 443: Connection timed out",
    ],
    "503": [
        "Error: GET http://{host}:8080/rates failed: 503 Service Unavailable",
        "requests.exceptions.HTTPError: 503 Server Error: Service Unavailable for url: https://{host}/v1/orders",
    ],
    "502": ["requests.exceptions.HTTPError: 502 Server Error: Bad Gateway for url: https://{host}/v1/orders"],
}


def test_a_fault_of_the_network_goes_by_its_host_whoever_words_it():
    groups = [
        {template(error.format(host=host)) for error in errors}
        for errors in NETWORK_FAULTS.values()
        for host in ("ledger", "cache.shop.svc")
    ]
    assert [group for group in groups if len(group) > 1] == []
    assert len(set.union(*groups)) == len(groups)


def test_a_fault_of_the_network_without_a_host_goes_by_the_kind_of_server_or_else_by_itself():
    faults = [
        [
            "curl: (22) The requested URL returned error: 503",
            "urllib.error.HTTPError: HTTP Error 503: Service Unavailable",
            "2026-12-31 08:52:10 ERROR 503: Service Unavailable.",
        ],
        ["urllib.error.HTTPError: HTTP Error 502: Bad Gateway"],
        [
            "curl: (60) SSL certificate problem: unable to get local issuer certificate",
            "Error: unable to verify the first certificate",
            "urllib.error.URLError: <urlopen error [SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed: "
            "unable to get local issuer certificate (_ssl.c:1006)>",
            "tls: failed to verify certificate: x509: certificate signed by unknown authority",
        ],
        ["curl: (60) SSL certificate problem: certificate has expired", "Error: certificate has expired"],
        [
            'psql: error: connection to server at "127.0.0.1", port 5432 failed: Connection refused',
            'pg_dump: error: connection to server at "localhost" (::1), port 5432 failed: Connection refused',
            "psycopg2.OperationalError: could not connect to server: Connection refused",
        ],
        [
            "ERROR 2003 (HY000): Can't connect to MySQL server on '10.0.0.3:3306' (111)",
            "OperationalError: Can't connect to MySQL server on '10.0.0.3' ([Errno 111] Connection refused)",
        ],
        [
            "Could not connect to Redis at 10.0.0.3:6379: Connection refused",
            "redis.exceptions.ConnectionError: Error 111 connecting to localhost:6379. Connection refused.",
        ],
        ["ConnectionRefusedError: [Errno 111] Connection refused"],
    ]
    groups = [set(map(template, errors)) for errors in faults]
    assert [group for group in groups if len(group) > 1] == []
    assert len(set.union(*groups)) == len(groups)


@pytest.mark.parametrize(
    "errors",
    [
        [f"opening {store}: dial tcp 10.0.0.3:80: connect: connection refused" for store in ("redis", "postgres")],
        [f"dial tcp{way}: connection refused" for way in (" a:80: connect", ": lookup a on 10.0.0.1:53: read udp")],
        [f"{store}: Connection refused, see https://docs.example.com/help" for store in ("redis", "postgres")],
        [f'Get "http://reader:[masked:ab:cd]@{host}/": connection refused' for host in ("ledger", "cache")],
        [f"404 Client Error: Not Found for url: https://ledger/{path}" for path in ("orders", "rates")],
    ],
)
def test_faults_of_the_network_that_may_concern_different_services_stay_apart(errors):
    assert len(set(map(template, errors))) == len(errors)

"""What links the errors of different incidents. Their signatures are tested with the templates."""

import pytest

from listener.model.error_lines.common_faults import clues


@pytest.mark.parametrize(
    ("error", "wanted"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'refdata/geo.csv'", {"refdata/geo.csv"}),
        ("sort: cannot read: refdata/geo.csv: No such file or directory", {"refdata/geo.csv"}),
        ("opening the cache: dial tcp 10.0.0.3:6379: connection refused", {"10.0.0.3:6379", "connection refused"}),
        ("x509: certificate for ledger.shop.svc has expired", {"ledger.shop.svc"}),
        ("rates: 503 Service Unavailable at local/run.pl line 1.", {"HTTP 503"}),
        ("local/run.sh: line 2: jq: command not found", set()),
        ("2026-12-31 08:52:10.123 main.go:42: took 1.5 s, i.e. too long", set()),
        ("json.decoder.JSONDecodeError: Expecting value, in json.loads()", set()),
    ],
)
def test_a_clue_is_a_file_a_host_or_a_fault_of_the_network(error, wanted):
    assert clues(error) == wanted

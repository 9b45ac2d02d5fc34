import contextlib
import gzip
import io
import json
import sys
import tarfile
import tracemalloc
import zipfile

import pytest
import yaml
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from listener.files import json_records, reader, text, yaml_records
from listener.files.reader import RecordFile
from listener.files.records import Damaged, Record
from listener.model.errors import AlloclogError
from tests.streams.strategies import seeded
from tests.support.recordings import path_of, records

PODS = [
    {"kind": "Pod", "metadata": {"name": f"é😀{n}", "at": "2026-01-02T03:04:05Z"}, "spec": [{"a": n}, {"b": None}]}
    for n in range(3)
]
LIST = {"apiVersion": "v1", "items": PODS, "kind": "List"}


def lines(documents, **options):
    return "".join(json.dumps(document, ensure_ascii=False, **options) + "\n" for document in documents)


FORMS = {
    "lines": lines(PODS),
    "unbroken": lines(PODS).replace("\n", ""),
    "indented": lines(PODS, indent=4),
    "array": json.dumps(PODS),
    "indented array": json.dumps(PODS, indent=2),
    "list": json.dumps(LIST, indent=4),
    "list on a line": lines([LIST]),
    "array of lists": json.dumps([LIST, {"kind": "List", "items": None}], indent=1),
    "pasted": "# pods\n```json\n" + lines(PODS, indent=1) + "// end\n```",
    "heartbeats": lines([{}, *PODS, {}]),
    "yaml": yaml.safe_dump_all(PODS, allow_unicode=True),
    "yaml with ends": "# saved\n---\n" + yaml.safe_dump_all(PODS) + "---\n",
    "yaml with a directive": yaml.safe_dump_all(PODS, version=(1, 1), explicit_end=True),
    "joined yaml": "".join(map(yaml.safe_dump, PODS)),
    "pasted yaml": "```yaml\n" + yaml.safe_dump(LIST) + "```\n",
    "yaml list": yaml.safe_dump(LIST),
    "yaml array": yaml.safe_dump(PODS),
    "flow yaml": yaml.safe_dump_all(PODS, default_flow_style=True),
}
SAVINGS = {
    "plain": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "gzip": lambda text: gzip.compress(text[:50].encode()) + gzip.compress(text[50:].encode()) + bytes(600),
    "zstd": lambda text: zstandard.compress(text[:50].encode()) + zstandard.compress(text[50:].encode()),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "saved"


@pytest.fixture(scope="module")
def read(saved):
    def read(data):
        saved.write_bytes(data.encode() if isinstance(data, str) else data)
        with RecordFile(str(saved)) as file:
            return list(file)

    return read


def documents(found):
    return [item.document if isinstance(item, Record) else Damaged for item in found]


def narrow(monkeypatch, span):
    for module in (text, reader, json_records):
        monkeypatch.setattr(module, "SPAN", span)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_however_saved_gives_the_same_records(read, form, saving):
    assert documents(read(SAVINGS[saving](FORMS[form]))) == PODS


@pytest.mark.parametrize("form", [form for form in FORMS if "yaml" not in form])
def test_json_may_be_cut_anywhere_by_the_buffer(read, monkeypatch, form):
    for span in range(24, 150):
        narrow(monkeypatch, span)
        assert documents(read(FORMS[form])) == PODS


@pytest.mark.parametrize("form", ["lines", "list", "yaml", "yaml list"])
@pytest.mark.parametrize(
    "above",
    [
        "$ kubectl get pods -o yaml",
        "ada@build-7:~/work$ kubectl get pods -o yaml",
        "(prod) [ada@build-7 work]$ k get po -o json",
        "PS C:\\Users\\ada> kubectl get pods -o json",
        "~/work on main \u276f kubectl get pods -o json",
        "bash-5.1$ nomad alloc status -json 4f1c",
        "Warning: v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice",
        "W0102 03:04:05.678901   4711 gcp.go:119] WARNING: the gcp auth plugin is deprecated",
        "W0102 03:04:05.678901   4711 gcp.go:119] WARNING: deprecated\nTo learn more, consult https://example.com/auth",
    ],
)
def test_a_prompt_or_a_warning_around_the_data_is_skipped(read, form, above):
    found = read(f"{above}\n{FORMS[form]}\n$ \n")
    assert documents(found) == PODS
    assert found[0].line == read(FORMS[form])[0].line + len(above.splitlines())


@pytest.mark.parametrize("form", ["lines", "indented", "yaml"])
def test_a_record_in_another_encoding_is_damaged_and_says_why(read, form):
    found = read(FORMS[form].encode().replace("é😀1".encode(), "é1".encode("cp1252")))
    assert documents(found) == [PODS[0], Damaged, PODS[2]]
    assert "not valid UTF-8" in found[1].error


def test_a_recording_is_read_whole_with_progress():
    with RecordFile(str(path_of("nomad/bigframe-1.11"))) as file:
        assert documents(file) == [frame for frame in records("nomad/bigframe-1.11") if frame]
        assert file.position == file.size


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(FORMS["lines"].encode()))))
    with RecordFile("-") as file:
        assert (file.name, file.size, documents(file)) == ("standard input", None, PODS)


@pytest.mark.parametrize("dump", [json.dumps, lambda value: lines([value]), yaml.safe_dump])
def test_items_know_their_lists_kind_though_it_follows_them(read, dump):
    assert [record.list_kind for record in read(dump({"items": PODS, "kind": "PodList"}))] == ["PodList"] * 3


@pytest.mark.parametrize("text", ['{"kind": "List", "items": null}', '{"items": []}\n', "[]", "items: []\nkind: List"])
def test_an_empty_list_is_nothing(read, text):
    assert read(text) == []


@pytest.mark.parametrize("span", [32, 2**20])
def test_a_watch_event_of_a_list_is_an_event_for_each_item(read, monkeypatch, span):
    narrow(monkeypatch, span)
    found = read(json.dumps({"type": "DELETED", "object": LIST}, indent=4))
    assert documents(found) == [{"type": "DELETED", "object": pod} for pod in PODS]


@pytest.mark.parametrize(("form", "numbers"), [("lines", [1, 2, 3]), ("indented", [1, 16, 31]), ("yaml", [1, 9, 17])])
def test_records_know_their_lines(read, form, numbers):
    assert [record.line for record in read(FORMS[form])] == numbers


def test_yaml_gives_only_what_json_would(read):
    text = "a: [2026-01-02T03:04:05Z, 2026-01-02 03:04:05+00:00, 2026-01-02, .nan, 5e78, 0644, 1.5, '1', no, ~]\n"
    (record,) = read(text + "1: &x {true: !!binary aGk=}\nb: {<<: *x, c: *x}\n")
    assert record.document == {
        "a": ["2026-01-02T03:04:05Z"] * 2 + ["2026-01-02", ".nan", "5e78", 420, 1.5, "1", "no", None],
        "1": {"true": "aGk="},
        "b": {"true": "aGk=", "c": {"true": "aGk="}},
    }


@pytest.mark.parametrize("at", [0, 1, 3])
@pytest.mark.parametrize(
    "bad",
    ["event dropped from buffer", "[hunter2] a", "[2026-01-02] a", '{"a": "hunter2', '{"a":', "null", "[" * 9999],
    ids=lambda bad: bad[:12],
)
def test_a_bad_line_costs_only_itself(read, bad, at):
    found = read(lines(PODS[:at]) + bad + "\n" + lines(PODS[at:]))
    assert documents(found) == [*PODS[:at], Damaged, *PODS[at:]]
    assert found[at].line == at + 1
    assert "hunter2" not in repr(found[at])


def test_a_file_cut_anywhere_in_its_first_or_last_line_keeps_the_rest(read):
    text = FORMS["lines"]
    for cut in range(1, text.index("\n")):
        assert documents(read(text[cut:])) == [Damaged, *PODS[1:]], cut
        assert documents(read(text[: -cut - 1])) == [*PODS[:2], Damaged], cut


@pytest.mark.parametrize("form", ["indented", "yaml"])
def test_a_bad_document_costs_only_itself(read, form):
    assert documents(read(FORMS[form].replace("é😀1", '": : ['))) == [PODS[0], Damaged, PODS[2]]


def test_a_truncated_list_keeps_its_whole_items(read):
    assert documents(read(FORMS["list"][:-150])) == [*PODS[:2], Damaged]


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_damaged_compression_gives_what_was_readable(read, compress):
    whole = compress(FORMS["lines"].encode())
    for rest in (whole[:8], whole[:4] + b"\xff" * 40):
        assert documents(read(whole + rest)) == [*PODS, Damaged]


def archive(kind):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w") as zipped:
            zipped.writestr("pods.json", FORMS["lines"])
    else:
        with tarfile.open(fileobj=data, mode="w:gz") as tar:
            tar.addfile(tarfile.TarInfo("pods.json"))
    return data.getvalue()


REFUSED = {
    "is empty": " \n",
    "binary": bytes(range(256)),
    "zip archive": archive("zip"),
    "tar archive": archive("tar"),
    "add `-o json`": "NAME   READY   STATUS\nweb    1/1     Running\n",
    "kubectl describe": "Name:         web\nNamespace:    default\n",
    "HCL": '# web\njob "web" {\n  type = "batch"\n}\n',
    "not valid UTF-8": '{"name": "é"}'.encode("cp1252"),
    "not valid UTF-16": "{}".encode("utf-16") + b"\0\xd8{\0",
    "HTML": "<!DOCTYPE html>\n<html></html>",
    "no JSON or YAML objects": "Dear reader,\nhunter2 is my password.\n",
    "tabs": "metadata:\n\tname: a\n",
    "cut short": '{"kind": "Pod", "metadata": {',
    "nested deeper": "a: " + "[" * 200,
    "nested deeper|not YAML": "a: " + "[" * 200_000,
    "aliases expand": "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_another_sort_of_file_is_refused_in_one_line(read, saved, cause):
    with pytest.raises(AlloclogError, match=cause) as raised:
        read(REFUSED[cause])
    assert raised.value.exit_status == 1
    assert str(raised.value).startswith(str(saved))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(("name", "cause"), [("absent", "no such file"), ("", "is a directory")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, cause):
    with pytest.raises(AlloclogError, match=cause), RecordFile(str(tmp_path / name)):
        pass


@pytest.mark.parametrize("dump", [lines, yaml.safe_dump_all])
def test_an_oversized_record_costs_only_itself(read, monkeypatch, dump):
    narrow(monkeypatch, 2**15)
    for module in (json_records, yaml_records):
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 50_000)
    found = read(dump([PODS[0], {"a": "x" * 200_000}, PODS[1]]))
    assert documents(found) == [PODS[0], Damaged, PODS[1]]
    assert "longer than the limit" in found[1].error


def test_a_compression_bomb_is_refused(read, monkeypatch):
    monkeypatch.setattr(text, "EXPANSION_ALLOWANCE_BYTES", 2**20)
    with pytest.raises(AlloclogError, match="expands past the limit"):
        read(zstandard.compress(b" " * 2**24))


@pytest.mark.parametrize(
    ("start", "item", "end"),
    [("", '{"a":"%s"}\n', ""), ('{"items":[', '{"a":"%s"},', "{}]}"), ("items:\n", "- a: %s\n", "")],
)
def test_memory_does_not_grow_with_the_file(saved, start, item, end):
    saved.write_text(start + item % ("x" * 20_000) * 2000 + end)
    tracemalloc.start()
    try:
        with RecordFile(str(saved)) as file:
            assert sum(isinstance(record, Record) for record in file) == 2000
        assert tracemalloc.get_traced_memory()[1] < file.size / 2
    finally:
        tracemalloc.stop()


@seeded
@given(
    st.sampled_from(sorted(FORMS)), st.integers(0, 400), st.integers(0, 20), st.text('{}[]",:&*!-\n \\\0a1', max_size=6)
)
def test_no_edit_makes_it_crash(read, form, at, length, text):
    with contextlib.suppress(AlloclogError):
        read(FORMS[form][:at] + text + FORMS[form][at + length :])

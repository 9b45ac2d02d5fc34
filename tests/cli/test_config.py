import re
from pathlib import Path

import msgspec
import pytest

from listener import settings as config
from listener.cli import clusters
from listener.cli.options import Source
from listener.model.errors import UsageError
from tests.support.command import Alloclog
from tools.lab.processes import free_port

ROOT = Path(__file__).parents[2]
TWO = '[[nomad]]\nname = "é"\naddress = "http://a"\n\n[[nomad]]\nname = "b"\naddress = "http://b"\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "c.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return config.load(str(tmp_path / "c.toml"))

    return load


def chosen(settings, **flags):
    return [settings for _, settings in clusters.choose(Source(**flags), settings)]


def keys_of(shape):
    for field in msgspec.inspect.type_info(shape).fields:
        shapes = (getattr(each, "item_type", each) for each in getattr(field.type, "types", [field.type]))
        inner = [each for each in shapes if hasattr(each, "fields")]
        yield from keys_of(inner[0].cls) if inner else [field.name]


@pytest.mark.parametrize("example", sorted(ROOT.glob("config/*.toml")), ids=lambda path: path.name)
def test_the_examples_load_as_they_are_and_with_every_setting_uncommented(load, example):
    assert (
        load(example.read_text()).spool.limit == load(re.sub(r"(?m)^#(?=[\w\[])", "", example.read_text())).spool.limit
    )


def test_the_full_example_names_every_key():
    text = (ROOT / "config/alloclog.toml").read_text()
    assert [key for key in keys_of(config.Config) if not re.search(rf"(?m)^#?{key} =", text)] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_config_saved_on_windows_reads_the_same(load, encoding):
    assert load(("\n" + TWO).replace("\n", "\r\n").encode(encoding)) == load(TWO)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[nomad]\naddress = "http://a"', r"\[\[nomad\]\]"),
        ('[[nomad]]\nadress = "http://a"', r"unknown field `adress`.*nomad\[0\]"),
        ("nomad:\n  address: x", "not valid TOML.*line 1"),
        ('[[nomad]]\ntoken = hunter2"', "^(?!.*hunter2).*line 2"),
        (TWO.encode("cp1252"), "save it as UTF-8"),
        ("#" * 2**20 + "\n", "larger than the limit"),
    ],
    ids=range(6),
)
def test_a_wrong_config_names_the_cause(load, content, cause):
    with pytest.raises(UsageError, match=cause):
        load(content)


def test_flags_beat_the_environment_which_beats_the_file(load, monkeypatch):
    text = 'data_dir = "/file"\n[[nomad]]\naddress = "http://file"\nregion = "eu"'
    monkeypatch.setenv("NOMAD_ADDR", "http://environment")
    monkeypatch.setenv("NOMAD_NAMESPACE", "narrow")
    monkeypatch.setenv("ALLOCLOG_DATA_DIR", "/environment")
    assert load(text).data_dir == "/environment"
    assert [(s.address, s.region, s.namespaces) for s in chosen(load(text))] == [("http://environment", "eu", ())]
    assert [(s.name, s.address) for s in chosen(load(text), nomad="http://flag", cluster="x")] == [("x", "http://flag")]


def test_one_clusters_token_is_not_sent_to_the_others(load, monkeypatch):
    monkeypatch.setenv("NOMAD_TOKEN", "t")
    assert [s.token for s in chosen(load(TWO))] == [None, None]
    assert [s.address for s in chosen(load(TWO), cluster="b")] == ["http://b"]
    with pytest.raises(UsageError, match="two clusters are named 'b'"):
        chosen(load(TWO.replace("é", "b")))


def test_without_flags_the_environment_names_the_cluster(monkeypatch):
    with pytest.raises(UsageError, match="pass --nomad URL"):
        chosen(config.Config())
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert [(s.name, s.in_cluster) for s in chosen(config.Config())] == [("kubernetes", True)]
    monkeypatch.setenv("NOMAD_ADDR", "http://a")
    assert [s.name for s in chosen(config.Config())] == ["nomad"]


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--config", "absent.toml"],
        ["--kubeconfig", "absent"],
        ["--nomad", "ftp://a"],
        ["--nomad", "http://a", "--in-cluster"],
    ],
)
def test_a_wrong_start_gets_one_line_and_no_database(tmp_path, flags):
    assert len(Alloclog(tmp_path / "data")("run", *flags, status=2).stderr.splitlines()) == 1
    assert not (tmp_path / "data/postgres").exists()


def test_an_unreachable_database_gets_one_line_without_its_password(tmp_path):
    alloclog = Alloclog(tmp_path / "data", f"postgresql://u:hunter2@127.0.0.1:{free_port()}/d")
    for command in (["ls"], ["db", "upgrade"], ["run", "--nomad", f"http://127.0.0.1:{free_port()}"]):
        [line] = alloclog(*command, status=1).stderr.splitlines()
        assert "connection refused" in line
        assert "hunter2" not in line

"""A file of many batches, which a second process stores while the first reads."""

import json

import pytest

from listener.files import importer
from listener.files.importer import Import
from listener.files.reader import RecordFile
from listener.model.errors import AlloclogError
from listener.service import writer_process
from listener.service.bulk_import import BulkImport
from listener.store.database import Database
from tests.support.history import assert_same
from tests.support.recordings import records


@pytest.mark.parametrize("cores", [1, 2])
async def test_all_before_an_error_is_stored_and_counted(history, database_url, tmp_path, monkeypatch, cores):
    path = tmp_path / "both.ndjson"
    documents = [*records("nomad/docker-1.11"), *records("kubernetes/kubelet-1.34")]
    path.write_text("".join(json.dumps(document) + "\n" for document in documents if document))
    await history.import_file(path, None)
    wanted = {name: await history.snapshot(name) for name in ("nomad-import", "kubernetes-import")}
    [total] = await history.one("SELECT count(*) FROM revisions")
    monkeypatch.setattr(importer, "BATCH_ENTRIES", 20)
    monkeypatch.setattr(writer_process, "usable_cores", lambda: cores)
    work = Import(history.scrubber, None)

    def cut_short(file):
        yield from (batch._replace(cluster=f"bulk-{batch.cluster}") for batch in work.batches(file))
        raise AlloclogError("the disk failed")

    bulk = BulkImport(work, Database(database_url, None, writes=True), history.connection, history.scrubber)
    with RecordFile(str(path)) as file, pytest.raises(AlloclogError, match="the disk failed"):
        await bulk.run(cut_short(file), lambda: None)
    for name, rows in wanted.items():
        assert_same(await history.snapshot(f"bulk-{name}"), rows)
    assert work.tally.new == total

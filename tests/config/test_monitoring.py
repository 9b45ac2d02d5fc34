"""The dashboard and the alert rules ask for what alloclog has."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from prometheus_client.parser import text_string_to_metric_families

from listener.model.entries import Progress
from listener.store.database import Database
from listener.store.queries import query
from listener.store.schema import grants
from tests.service.replay import ReplayNomad
from tests.service.support import Run
from tests.support.command import Alloclog
from tests.support.history import recording
from tools.lab.citus import CitusDatabases
from tools.programs import programs

CONFIG = Path(__file__).parents[2] / "config"
SINCE, UNTIL = "'2026-12-25T00:00:00Z'", "'2026-12-26T00:00:00Z'"
NOON = 1_798_200_000_000_000


def as_grafana_sends(sql, clusters):
    sql = sql.replace("${cluster:sqlstring}", ",".join(f"'{name}'" for name in clusters))
    sql = sql.replace("$__timeFrom()", SINCE).replace("$__timeTo()", UNTIL)
    sql = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 BETWEEN {SINCE} AND {UNTIL}", sql)
    return re.sub(r"\$__timeGroupAlias\((\w+), \$__interval\)", r'floor(extract(epoch from \1)/60)*60 AS "time"', sql)


async def test_a_granted_role_gets_rows_for_each_panel_and_only_of_the_chosen_clusters(history, database_url, postgres):
    await history.store("nomad", recording("nomad/failures-1.11"), cluster="nomad")
    await history.store("kubernetes", recording("kubernetes/failures-1.34"), cluster="kubernetes")
    await history.store("nomad", [Progress("events", "1", NOON, NOON + 5)], cluster="nomad")
    url = urlsplit(database_url)
    role = f"grafana_{url.username}"
    postgres.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'", database=url.path[1:])
    await grants.let_read(history.connection, role, logs=False)
    if isinstance(postgres, CitusDatabases):
        for right in ("USAGE ON", "SELECT ON ALL TABLES IN"):
            await history.connection.execute(f"GRANT {right} SCHEMA alloclog_data TO {role}")
    dashboard = json.loads((CONFIG / "grafana-dashboard.json").read_text())

    reader = Database(url._replace(netloc=f"{role}:pw@{url.hostname}:{url.port}").geturl(), None, writes=False)
    async with reader.session() as connection:

        async def ask(sql, clusters=()):
            return await query(connection, as_grafana_sends(sql, clusters), path="public")

        clusters = [name for (name,) in (await ask(dashboard["templating"]["list"][1]["query"])).rows]
        assert clusters == ["kubernetes", "nomad"]
        for panel in dashboard["panels"]:
            [target] = panel["targets"]
            table = await ask(target["rawSql"], clusters)
            assert table.rows not in ([], [(0,)]), panel["title"]
            assert (await ask(target["rawSql"])).rows in ([], [(0,)]), panel["title"]
            if target["format"] == "time_series":
                assert table.columns == ["time", "metric", "value"]


async def test_alerts_name_only_metrics_and_labels_that_a_listener_serves(tmp_path):
    private = {"ALLOCLOG_POSTGRES_BIN": str(programs("postgresql-18"))}
    async with ReplayNomad() as nomad, Run(Alloclog(tmp_path / "data"), "--nomad", nomad.url, env=private) as run:
        await run.reaches("stream_complete_timestamp_seconds", 1)
        families = text_string_to_metric_families((await run.get("/metrics"))[1])
        await run.stop()
    served = {sample.name: set(sample.labels) for family in families for sample in family.samples} | {"up": set()}
    [group] = yaml.safe_load((CONFIG / "prometheus-alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        metrics = re.findall(r"\b(alloclog_\w+|up)\b", rule["expr"])
        grouped = {label for labels in re.findall(r"by \((.*?)\)", rule["expr"]) for label in labels.split(", ")}
        matched = set(re.findall(r'(\w+)="', rule["expr"]))
        shown = set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"])))
        assert metrics, rule["alert"]
        for metric in metrics:
            assert grouped | matched | shown <= served[metric] | {"job", "instance"}, rule["alert"]
        assert not grouped or shown <= grouped, rule["alert"]

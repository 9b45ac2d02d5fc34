"""Made-up Nomad histories of many jobs on several nodes, with logs. Times are seconds from a start."""

from listener.model.entries import LogTail
from tests.support import payloads
from tests.support.history import stamped


class Story:
    def __init__(self):
        self.documents, self.tails, self.jobs = [], [], {}
        self.index = self.count = 0

    def _next_index(self):
        self.index += 1
        return self.index

    def deploy(self, name, second=0, kind="batch", image=None, **fields):
        """Registers a job, or its next version. A batch job is parameterized, and each run is a dispatch."""
        index, known = self._next_index(), self.jobs.get(name)
        own = self.jobs[name] = {
            "ID": name,
            "Type": kind,
            "CreateIndex": known["CreateIndex"] if known else index,
            "version": known["version"] + 1 if known else 0,
            "ParameterizedJob": {"Payload": "optional"} if kind == "batch" else None,
            **fields,
        }
        own["tasks"] = [{"Name": "main", "Config": {"image": image or f"{name}:{own['version']}"}}]
        self.documents.append(payloads.job(index, second, **own))

    def run(self, name, node, second, error=None, *, lasts=5, instance=None):
        """One allocation: it fails if it has an error, even an empty one, and never ends if `lasts` is None."""
        if name not in self.jobs:
            self.deploy(name)
        self.count += 1
        job, own_id = self.jobs[name], f"{self.count:08x}-0000-0000-0000-000000000000"
        job_id = name
        if job["Type"] == "batch":
            job_id = instance or f"{name}/dispatch-{payloads.START + second}-{self.count:08x}"
            if job_id not in self.jobs:
                index = self._next_index()
                child = {"ID": job_id, "ParentID": name, "Dispatched": True, "CreateIndex": index, "version": 0}
                self.jobs[job_id] = job | child
                self.documents.append(payloads.job(index, second, **self.jobs[job_id]))
        index, events = self._next_index(), [payloads.task_event(second, "Started")]
        if lasts is None:
            status, state = "running", payloads.task_state(*events, state="running")
        else:
            events.append(payloads.task_event(second + lasts, "Terminated", exit_code=int(error is not None)))
            status = "complete" if error is None else "failed"
            state = payloads.task_state(*events, failed=error is not None)
        fields = {"ID": own_id, "Name": f"{job_id}.g[{self.count}]", "JobID": job_id, "NodeID": node, "NodeName": node}
        fields |= {"CreateIndex": index, "AllocModifyIndex": index, "CreateTime": payloads.nanos(second)}
        self.documents.append(payloads.allocation(index, second + (lasts or 0), status, {"main": state}, **fields))
        if error:
            self.tails.append(LogTail(f"{own_id}/main/0", "stderr", own_id, "main", 1, f"starting\n{error}\n"))
        return own_id

    @property
    def entries(self):
        return stamped("nomad", self.documents) + self.tails

    async def store(self, history, cluster="test"):
        await history.store("nomad", self.entries, cluster=cluster)
        assert await history.rows("SELECT error FROM rejects") == []

"""What the pages and the API show, as data. Its records are the API's shapes: fields may be added, never changed.

Every query is bounded by a period, a job, a node, an id or a limit,
and all but the revisions come from the public views.
"""

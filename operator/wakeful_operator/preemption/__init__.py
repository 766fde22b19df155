"""Frees GPUs for replicas that cannot be scheduled. kube-scheduler still places every pod.

A plan sees one endpoint, but whose pod must go is a question about all of them. So each plan
reports its endpoint's pods (`endpoint.py`) to the `Preemptor`, which passes a snapshot of the
cluster (`model.py`) to one pure function (`policy.py`). The next plans carry the decisions out.

Pod priority cannot do this job: it is fixed at creation, while a standby becomes a replica and a
replica becomes idle.
"""

"""RunPod's serverless API: jobs that are stored, run under a lease, and read back by any gateway.

`api.routes` is always mounted. All that needs SQLAlchemy is imported only if there is a database.
"""

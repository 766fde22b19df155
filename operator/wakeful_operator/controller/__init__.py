"""The control loop: watch the cluster, plan each endpoint and pool, and apply the plan."""

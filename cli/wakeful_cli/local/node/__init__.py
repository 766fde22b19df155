"""Does the work of a Kubernetes node in local mode: it runs each pod as processes."""

"""One builder for each Kubernetes object. None of them calls the API."""

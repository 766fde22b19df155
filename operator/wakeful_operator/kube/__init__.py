"""The operator's side of the Kubernetes API: changes as data, and the client that makes them."""

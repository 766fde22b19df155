"""A load balancer for each endpoint, which holds its requests and assigns them to replicas."""

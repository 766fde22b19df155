"""From the gateways' reports of demand to a replica count for each endpoint."""

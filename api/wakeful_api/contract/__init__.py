"""The messages between the operator, the gateway and a replica. Every name here is public."""

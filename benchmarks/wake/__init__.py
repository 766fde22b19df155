"""How long a wake takes, with a standby pool and without: `make bench-wake`.

Every figure is from the start to the first streamed token, with the weights in the node's cache.
On the cluster the clock starts when a request for the sleeping endpoint is sent to the gateway.
With no cluster, and for llama-server, it starts with the process. The four take turns, so that a
slow minute of the machine falls on all of them.
"""

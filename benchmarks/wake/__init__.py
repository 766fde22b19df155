"""How long a wake takes, and what keeping a conversation across it costs: `make bench-wake`.

Every wake is timed from the start to the first streamed token, with the weights in the node's
cache. For an endpoint the clock starts when its request is sent to the gateway, and for a bare
process when that starts. What a row compares takes turns, so that a slow minute of the machine
falls on all of it.
"""

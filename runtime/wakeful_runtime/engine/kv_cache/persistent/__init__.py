"""The prefix cache on disk, where it outlives the replica. Only `prefixCache.persist` imports it.

`cache` runs beside the scheduler and decides what to save and restore. It sends `jobs` to a
`worker` on each rank, whose threads copy between that rank's memory and its `files`.
"""

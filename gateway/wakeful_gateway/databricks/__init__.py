"""Databricks' management API, as a view of InferenceEndpoints.

A serving endpoint is several InferenceEndpoints: a *router*, which has only routes and carries the
record of what was asked for, and one *member* for each served entity. Only a write to the router
decides anything. The members follow from it, so any gateway can finish what another began.
"""

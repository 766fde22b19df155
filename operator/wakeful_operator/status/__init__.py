"""Builds an endpoint's status: its phase, conditions, routes and the timing of its last wake."""

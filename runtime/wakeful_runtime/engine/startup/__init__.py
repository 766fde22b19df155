"""From a replica's settings to an engine that is ready to serve."""

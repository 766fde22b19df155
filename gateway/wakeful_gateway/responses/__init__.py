"""Stored responses of the Responses API, in the jobs' database."""

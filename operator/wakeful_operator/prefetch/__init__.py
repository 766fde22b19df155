"""Keeps weights and images on nodes before a replica needs them."""

"""Turns a model's name into a folder with its files, which it downloads and caches."""

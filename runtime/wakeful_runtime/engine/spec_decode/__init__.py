"""Guesses tokens ahead, so that one step may yield several.

A guess is kept only if it equals the model's own draw for that position. Draws are keyed by seed
and position, so the output is what it would have been without guessing.
"""

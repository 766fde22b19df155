"""Renders a prompt, a fill-in-the-middle request or a chat as the text that the model reads."""

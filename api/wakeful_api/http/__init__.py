"""HTTP code that every part shares: the server, responses, SSE parsing and retry back-off."""

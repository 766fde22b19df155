"""From a request to token ids, and from token ids back to text."""

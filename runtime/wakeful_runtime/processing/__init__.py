"""Text processing that all backends share: from a request to token ids, and back to text."""

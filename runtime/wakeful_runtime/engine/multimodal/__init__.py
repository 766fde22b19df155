"""Pictures: from a URL to the vectors that a language model reads in place of tokens."""

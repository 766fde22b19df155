"""Image input: from a URL to the embeddings that a language model reads in place of tokens."""

"""The KV cache: what layers keep, and which blocks of memory hold it for each sequence."""

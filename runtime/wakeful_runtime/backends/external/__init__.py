"""`engine: external`: the contract, answered by an OpenAI-compatible API."""

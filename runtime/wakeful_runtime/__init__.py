"""The process in each replica: it fetches a model, runs it, and serves the contract."""

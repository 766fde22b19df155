"""API keys: who may call which endpoints, and how often."""

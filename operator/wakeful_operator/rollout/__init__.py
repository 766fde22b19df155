"""How an endpoint moves from one revision to the next: candidates, retries and chart upgrades."""

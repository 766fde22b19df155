"""From the model name in a request to the endpoint that answers it."""

"""OpenAI's Responses API. Its state is in a `ResponseStore`, if the server has one."""

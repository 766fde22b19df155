"""OpenAI's custom tools, whose input is free text. A chat and a response may both offer them."""

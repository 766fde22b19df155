"""The API of llama.cpp's server. Responses have both its current fields and those of 2023."""

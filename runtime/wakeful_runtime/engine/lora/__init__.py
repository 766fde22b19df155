"""Reads peft's LoRA adapters, and matches their tensors to the layers of the base model."""

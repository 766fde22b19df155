"""LoRA adapters: reading peft's files, and applying them to some rows of a batch."""

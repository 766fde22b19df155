"""How each quantization method names and packs its tensors."""

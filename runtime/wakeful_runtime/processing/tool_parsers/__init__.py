"""Tool calls and thinking: how they are asked for, written and read back."""

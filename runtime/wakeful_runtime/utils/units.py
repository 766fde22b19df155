"""Sizes in bytes, written as Kubernetes writes them."""

MIB = 2**20
GIB = 2**30


def format_bytes(count: float) -> str:
    if count >= GIB:
        return f"{count / GIB:.1f}Gi"
    return f"{count / MIB:.0f}Mi" if count >= 10 * MIB else f"{count / 1024:.0f}Ki"

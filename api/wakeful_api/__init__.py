"""What the parts of Wakeful share: the resource, the contract, the public APIs and plumbing."""

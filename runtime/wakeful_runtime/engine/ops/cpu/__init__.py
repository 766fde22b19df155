"""The ops on Wakeful's own CPU kernels. Nothing here imports torch, unless the model is sharded."""

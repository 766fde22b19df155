"""`wakeful up`: the real controller and gateway, over an in-process cluster."""

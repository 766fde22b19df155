"""The two ways to start the runtime: as a pod behind the gateway, and as `wakeful serve`."""

"""`engine: builtin`: runs Wakeful's own engine on a thread of this process."""

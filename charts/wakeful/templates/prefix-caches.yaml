# The operator lists here the endpoints that persist their prefix cache. Any other's is removed.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wakeful.metadata" (list . "prefix-caches") | nindent 2 }}

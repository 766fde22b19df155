{{- $sqlite := .Values.jobs.sqlite }}
{{- $database := .Values.jobs.database | default "" }}
{{- if and (or $sqlite.existingClaim $sqlite.storageClassName) (ne $database "sqlite") }}
{{- fail "jobs.sqlite needs jobs.database=sqlite" }}
{{- end }}
{{- if and (or .Values.jobs.postgresql.secretName .Values.jobs.postgresql.caSecretName) (ne $database "postgresql") }}
{{- fail "jobs.postgresql needs jobs.database=postgresql" }}
{{- end }}
{{- if and (eq $database "sqlite") (not $sqlite.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "wakeful.metadata" (list . "jobs") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $sqlite.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $sqlite.size }}}
{{- end }}

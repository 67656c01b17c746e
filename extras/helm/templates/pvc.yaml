{{- if and (eq .Values.storage.type "sqlite") (not .Values.storage.sqlite.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "csoai.name" . }}
  labels: {{- include "csoai.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.sqlite.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.storage.sqlite.size | quote }}
{{- end }}

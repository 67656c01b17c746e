apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "csoai.name" . }}
  labels: {{- include "csoai.labels" . | nindent 4 }}
data:
  run.yaml: |
    {{- include "csoai.run" . | nindent 4 }}

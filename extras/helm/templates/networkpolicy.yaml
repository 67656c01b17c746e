{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "csoai.name" . }}
  labels: {{- include "csoai.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "csoai.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: http, protocol: TCP}
      from:
        - podSelector: {}
        {{- with .Values.networkPolicy.alsoFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}

{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "csoai.name" $ }}
  labels: {{- include "csoai.labels" $ | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ quote .tlsSecret }}
  rules:
    - host: {{ required "ingress.host is required" .host | quote }}
      http:
        paths:
          {{- range $path := list "/v1alpha/eval" "/v1/health" }}
          - path: {{ $path }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "csoai.name" $ }}
                port: {name: http}
          {{- end }}
{{- end }}
{{- end }}

{{- $documents := dict "did.json" (required "didJson is required: --set-file didJson=did.json" .Values.didJson) }}
{{- range $name, $text := .Values.extraDidJson }}
{{- $_ := set $documents (printf "%s.did.json" $name) $text }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "csoai.name" . }}-did
  labels: {{- include "csoai.labels" . | nindent 4 }}
data:
  {{- range $name, $text := $documents }}
  {{- $text = trimPrefix "\ufeff" (default "" $text) }}
  {{- if and $text (not (hasPrefix "did:" (toString (fromJson $text).id))) }}
  {{- fail (printf "%s is not a DID document in UTF-8 JSON. Pass a file's content with --set-file, not its name with --set" $name) }}
  {{- end }}
  {{ $name }}: {{ quote $text }}
  {{- end }}

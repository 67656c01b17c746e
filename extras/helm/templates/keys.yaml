{{- $documents := dict "did.json" (required "didJson is required: --set-file didJson=did.json" .Values.didJson) }}
{{- range $name, $text := .Values.extraDidJson }}
{{- $_ := set $documents (printf "%s.did.json" $name) $text }}
{{- end }}
{{- /* A key file's seed, a JWK's private members, the DID formats' names for a private key, and PEM. */}}
{{- $private := `"(d|k|seed|(?i:(private|secret)[_-]?key)[^"]*)"\s*:|PRIVATE KEY-----` }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "csoai.name" . }}-did
  labels: {{- include "csoai.labels" . | nindent 4 }}
data:
  {{- range $name, $text := $documents }}
  {{- $text = trimPrefix "\ufeff" (default "" $text) }}
  {{- $document := fromJson $text }}
  {{- /* Searched as given, and again as parsed, where no escape hides a name. */}}
  {{- if regexMatch $private (print $text (toJson $document)) }}
  {{- fail (printf "%s holds private key material, which would be stored in a ConfigMap for anyone in the namespace to read. Give the public DID document instead" $name) }}
  {{- end }}
  {{- $hasKeys := or $document.verificationMethod $document.assertionMethod }}
  {{- if and $text (not (and (hasPrefix "did:" (toString $document.id)) $hasKeys)) }}
  {{- fail (printf "%s is not a DID document in UTF-8 JSON. Pass a file's content with --set-file, not its name with --set" $name) }}
  {{- end }}
  {{ $name }}: {{ quote $text }}
  {{- end }}

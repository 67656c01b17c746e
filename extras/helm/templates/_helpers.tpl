{{/* A Service's name must start with a letter and hold no dot, which a release's need not. */}}
{{- define "csoai.name" -}}
{{- $name := ternary .Release.Name (printf "%s-csoai" .Release.Name) (contains "csoai" .Release.Name) | replace "." "-" -}}
{{- ternary $name (printf "r%s" $name) (regexMatch "^[a-z]" $name) -}}
{{- end -}}

{{- define "csoai.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "csoai.labels" -}}
{{ include "csoai.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Refuse values that would install but could not work. */}}
{{- define "csoai.check" -}}
{{- if and (eq .Values.storage.type "sqlite") (gt (int .Values.replicas) 1) -}}
{{- fail "replicas above 1 need storage.type=postgresql: SQLite cannot be shared between pods" -}}
{{- end -}}
{{- if and .Values.bundles.existingClaim .Values.bundles.volume -}}
{{- fail "give bundles.existingClaim or bundles.volume, not both" -}}
{{- end -}}
{{- $exposed := or .Values.ingress.enabled (ne .Values.service.type "ClusterIP") -}}
{{- if and $exposed .Values.networkPolicy.enabled (not .Values.networkPolicy.alsoFrom) -}}
{{- fail "the network policy would block all that comes through the Ingress or Service: name who may connect in networkPolicy.alsoFrom" -}}
{{- end -}}
{{- if and (not .Values.auth.enabled) (or .Values.auth.provider .Values.auth.accessPolicy .Values.auth.routePolicy) -}}
{{- fail "auth has settings but is off, so anyone could connect: set auth.enabled=true, or remove them" -}}
{{- end -}}
{{- end -}}

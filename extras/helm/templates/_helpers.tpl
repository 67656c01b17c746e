{{/* A Service's name must start with a letter and hold no dot, which a release's need not. */}}
{{- define "csoai.name" -}}
{{- $name := ternary .Release.Name (printf "%s-csoai" .Release.Name) (contains "csoai" .Release.Name) | replace "." "-" -}}
{{- default (ternary $name (printf "r%s" $name) (regexMatch "^[a-z]" $name)) .Values.fullnameOverride -}}
{{- end -}}

{{/* Empty for the namespace's default account. The brackets allow for --reuse-values from a chart without this value. */}}
{{- define "csoai.serviceAccount" -}}
{{- if (.Values.serviceAccount).name -}}
{{- .Values.serviceAccount.name -}}
{{- else if (.Values.serviceAccount).create -}}
{{- include "csoai.name" . -}}
{{- end -}}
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

{{/* Refuse values that would install, but could not work or would not be safe. */}}
{{- define "csoai.check" -}}
{{- if and (eq .Values.storage.type "sqlite") (gt (int .Values.replicas) 1) -}}
{{- fail "replicas above 1 need storage.type=postgresql: SQLite cannot be shared between pods" -}}
{{- end -}}
{{- if and .Values.bundles.existingClaim .Values.bundles.volume -}}
{{- fail "give bundles.existingClaim or bundles.volume, not both" -}}
{{- end -}}
{{- $exposed := or .Values.ingress.enabled (ne .Values.service.type "ClusterIP") -}}
{{- if and $exposed (not .Values.auth.enabled) -}}
{{- fail "an Ingress, NodePort or LoadBalancer needs auth.enabled=true: without it, whoever connects can read every result and delete benchmarks" -}}
{{- end -}}
{{- if and .Values.ingress.enabled (not .Values.ingress.tlsSecret) -}}
{{- fail "an Ingress needs ingress.tlsSecret: without TLS, callers' tokens can be read and results changed on the way" -}}
{{- end -}}
{{- if and $exposed .Values.networkPolicy.enabled (not .Values.networkPolicy.alsoFrom) -}}
{{- fail "the network policy would block all that comes through the Ingress or Service: name who may connect in networkPolicy.alsoFrom" -}}
{{- end -}}
{{- if and (not .Values.auth.enabled) (or .Values.auth.provider .Values.auth.accessPolicy .Values.auth.routePolicy) -}}
{{- fail "auth has settings but is off, so anyone could connect: set auth.enabled=true, or remove them" -}}
{{- end -}}
{{- range $label, $_ := include "csoai.labels" . | fromYaml -}}
{{- if hasKey (default dict $.Values.podLabels) $label -}}
{{- fail (printf "podLabels may not set %s, which the chart sets itself" $label) -}}
{{- end -}}
{{- end -}}
{{- if and (.Values.serviceAccount).annotations (not .Values.serviceAccount.create) -}}
{{- fail "serviceAccount.annotations needs serviceAccount.create=true" -}}
{{- end -}}
{{- end -}}

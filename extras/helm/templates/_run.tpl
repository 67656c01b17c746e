{{/* The server's run.yaml. */}}
{{- define "csoai.run" -}}
version: 2
distro_name: csoai
apis: [eval]
providers:
  eval:
    - provider_id: csoai
      provider_type: remote::csoai
      module: csoai_extras.llamastack
      config:
        did_json:
          - /etc/csoai-keys/did.json
          {{- range $name, $_ := .Values.extraDidJson }}
          - /etc/csoai-keys/{{ $name }}.did.json
          {{- end }}
        bundle_roots: [/bundles]
        max_concurrent_jobs: {{ int64 .Values.jobs.maxConcurrent }}
        max_queued_jobs: {{ int64 .Values.jobs.maxQueued }}
        processes_per_job: {{ int64 .Values.jobs.processesPerJob }}
        job_timeout_seconds: {{ int64 .Values.jobs.timeoutSeconds }}
        job_ttl_seconds: {{ int64 .Values.jobs.ttlSeconds }}
        {{- with .Values.jobs.maxRequestBytes }}
        max_request_bytes: {{ int64 . }}
        {{- end }}
storage:
  backends:
    kv_default:
      {{- if eq .Values.storage.type "sqlite" }}
      type: kv_sqlite
      db_path: /var/lib/csoai/kvstore.db
      {{- else }}
      {{- with .Values.storage.postgresql }}
      # The driver reads the password from PGPASSWORD. The stack would turn one made of digits into a number.
      type: kv_postgres
      host: {{ required "storage.postgresql.host is required" .host | quote }}
      port: {{ int64 .port }}
      db: {{ .database | quote }}
      user: {{ .user | quote }}
      ssl_mode: {{ .sslMode }}
      {{- if hasPrefix "verify" .sslMode }}
      {{- $_ := required "this storage.postgresql.sslMode needs storage.postgresql.caConfigMap" .caConfigMap }}
      {{- end }}
      {{- if .caConfigMap }}
      ca_cert_path: /etc/postgresql-ca/ca.crt
      {{- end }}
      {{- end }}
      {{- end }}
    sql_default: # The stack needs this for conversations, which the provider does not use.
      type: sql_sqlite
      db_path: /tmp/sql_store.db
registered_resources:
  benchmarks:
    {{- range $id, $benchmark := .Values.benchmarks }}
    {{- if $benchmark }}
    - benchmark_id: {{ $id | quote }}
      dataset_id: {{ $id | quote }}
      provider_id: csoai
      scoring_functions: ["csoai::state"]
      metadata: {{ toJson $benchmark }}
    {{- end }}
    {{- end }}
    {{- if not (compact (values .Values.benchmarks)) }} []{{ end }}
server:
  host: {{ .Values.listenAddress | quote }}
  {{- with .Values.auth }}
  {{- if .enabled }}
  auth:
    provider_config:
      {{- $cluster := dict "type" "kubernetes" "tls_cafile" "/etc/cluster-ca/ca.crt" }}
      {{- $provider := deepCopy .provider }}
      {{- if eq (default "kubernetes" $provider.type) "kubernetes" }}
      {{- /* The stack's own mapping lets all who share a group act as owner, and every caller shares one. */}}
      {{- $_ := set $cluster "claims_mapping" (default (dict "username" "roles") $provider.claims_mapping) }}
      {{- $provider = mergeOverwrite $cluster $provider }}
      {{- end }}
      {{- toYaml $provider | nindent 6 }}
    access_policy: {{ toJson .accessPolicy }}
    route_policy: {{ toJson .routePolicy }}
  {{- end }}
  {{- end }}
{{- end -}}

{{- include "csoai.check" . }}
{{- $name := include "csoai.name" . }}
{{- $sqlite := eq .Values.storage.type "sqlite" }}
{{- $postgresql := .Values.storage.postgresql }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "csoai.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- /* With SQLite, the old pod must let go of the volume first. */}}
      maxSurge: {{ ternary 0 1 $sqlite }}
      maxUnavailable: {{ ternary 1 0 $sqlite }}
  selector:
    matchLabels: {{- include "csoai.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "csoai.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ include "csoai.run" . | sha256sum | quote }}
        checksum/keys: {{ list .Values.didJson .Values.extraDidJson | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- with include "csoai.serviceAccount" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        {{- range $key, $value := .Values.podSecurityContext }}
        {{- if not (kindIs "invalid" $value) }}
        {{ $key }}: {{ toJson $value }}
        {{- end }}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: server
          {{- with .Values.image }}
          {{- $repository := required "image.repository is required: build extras/helm/Dockerfile and push it" .repository }}
          {{- $version := ternary (print "@" .digest) (print ":" (default $.Chart.AppVersion .tag)) (ne .digest "") }}
          image: {{ print $repository $version | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          command: [llama, stack, run, /etc/csoai/run.yaml, --port, "8321"]
          workingDir: /bundles
          env:
            - name: HOME
              value: /tmp
            {{- if not $sqlite }}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef:
                  name: {{ required "storage.postgresql.passwordSecret is required" $postgresql.passwordSecret | quote }}
                  key: {{ $postgresql.passwordKey | quote }}
            - name: PGCONNECT_TIMEOUT
              value: "5"
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: 8321
          # /v1/health fails while the database is down. A restart would not help, so only readiness asks it.
          startupProbe:
            httpGet: {path: /v1/version, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /v1/health, port: http}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /v1/version, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # Serve on until the Service has stopped sending requests here.
              exec:
                command: [sleep, "5"]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/csoai, readOnly: true}
            - {name: keys, mountPath: /etc/csoai-keys, readOnly: true}
            - {name: bundles, mountPath: /bundles, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $sqlite }}
            - {name: data, mountPath: /var/lib/csoai}
            {{- else if $postgresql.caConfigMap }}
            - {name: postgresql-ca, mountPath: /etc/postgresql-ca, readOnly: true}
            {{- end }}
            {{- if .Values.auth.enabled }}
            - {name: cluster-ca, mountPath: /etc/cluster-ca, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: keys
          configMap: {name: {{ $name }}-did}
        - name: bundles
          {{- with .Values.bundles.volume }}
          {{- toYaml . | nindent 10 }}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ required "bundles.existingClaim or bundles.volume is required" .Values.bundles.existingClaim | quote }}
            readOnly: true
          {{- end }}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
        {{- if $sqlite }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ default $name .Values.storage.sqlite.existingClaim | quote }}
        {{- else if $postgresql.caConfigMap }}
        - name: postgresql-ca
          configMap: {name: {{ quote $postgresql.caConfigMap }}}
        {{- end }}
        {{- if .Values.auth.enabled }}
        - name: cluster-ca
          configMap: {name: kube-root-ca.crt}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}

{{- if .Values.existingSecret }}
{{- if .Values.secrets }}{{ fail "set either existingSecret or secrets" }}{{ end }}
{{- else }}
{{- if and .Values.cluster.enabled (not (get .Values.secrets "valkey-url")) }}
  {{- fail "cluster.enabled needs secrets.valkey-url, or an existingSecret" }}
{{- end }}
{{- if and (.Values.postgres).enabled (not (get .Values.secrets "postgres-url")) }}
  {{- fail "postgres.enabled needs secrets.postgres-url, or an existingSecret" }}
{{- end }}
{{- if and .Values.clickhouse.url (not (get .Values.secrets "clickhouse-password")) }}
  {{- fail "clickhouse.url needs secrets.clickhouse-password, or an existingSecret" }}
{{- end }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "toolweir.name" .) | dig "data" dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "toolweir.name" . }}
  labels: {{- include "toolweir.labels" . | nindent 4 }}
data:
  {{- range $name := list "admin-token" "viewer-token" "cluster-secret" }}
  {{- if not (hasKey $.Values.secrets $name) }}
  {{ $name }}: {{ get $installed $name | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
  {{- end }}
  {{- range $name, $value := .Values.secrets }}
  {{ quote $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}

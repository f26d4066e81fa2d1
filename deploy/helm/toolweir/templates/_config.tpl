{{/* The chart's tables with `settings` merged in, as JSON. */}}
{{- define "toolweir.settings" -}}
{{- $values := .Values -}}
{{- $secrets := "/run/secrets/toolweir/" -}}
{{- $own := dict
  "server" (dict
    "listen" "0.0.0.0:8800"
    "data_dir" "/var/lib/toolweir/data"
    "shutdown_delay" (printf "%ds" (int $values.shutdown.delaySeconds))
    "shutdown_timeout" (printf "%ds" (int $values.shutdown.timeoutSeconds)))
  "admin" (dict
    "listen" "0.0.0.0:8801"
    "token" (dict "file" (print $secrets "admin-token"))
    "viewer_token" (dict "file" (print $secrets "viewer-token"))) -}}
{{- range $table, $entries := $own }}
  {{- range $key, $_ := $entries }}
    {{- if hasKey (get $values.settings $table | default dict) $key }}
      {{- fail (printf "settings.%s.%s is set by the chart: remove it, and see `shutdown` and `secrets` in values.yaml" $table $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if $values.ingress.enabled }}
  {{- $_ := set $own.server "public_url" (printf "https://%s/mcp" (required "ingress.host is required" $values.ingress.host)) }}
{{- end }}
{{- if $values.lock }}
  {{- $_ := set $own "manifest" (dict "required" true) }}
{{- end }}
{{- if $values.clickhouse.url }}
  {{- $password := dict "password" (dict "file" (print $secrets "clickhouse-password")) }}
  {{- $_ := set $own "audit" (dict "clickhouse" (merge $password $values.clickhouse)) }}
{{- end }}
{{- if ($values.postgres).enabled }}
  {{- $_ := set $own "store" (dict "url" (dict "file" (print $secrets "postgres-url"))) }}
{{- end }}
{{- if $values.cluster.enabled }}
  {{- $_ := set $own "cluster" (dict
    "url" (dict "file" (print $secrets "valkey-url"))
    "secret" (dict "file" (print $secrets "cluster-secret"))) }}
{{- else if gt (int $values.replicaCount) 1 }}
  {{- fail "replicas share sessions, limits and revocations only with cluster.enabled=true and a valkey-url in the Secret" }}
{{- end }}
{{- mergeOverwrite $own (deepCopy $values.settings) | toJson }}
{{- end }}

{{/* A value as inline TOML. toToml would write the number 2 as 2.0. */}}
{{- define "toolweir.toml" -}}
{{- $parts := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}
    {{- $parts = append $parts (printf "%s = %s" (include "toolweir.key" $key) (include "toolweir.toml" $value)) }}
  {{- end }}
  {{- printf "{ %s }" (join ", " $parts) }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ $parts = append $parts (include "toolweir.toml" .) }}{{ end }}
  {{- printf "[%s]" (join ", " $parts) }}
{{- else }}
  {{- toRawJson . }}
{{- end }}
{{- end }}

{{- define "toolweir.key" -}}
{{ regexMatch "^[A-Za-z0-9_-]+$" . | ternary . (toRawJson .) }}
{{- end }}

{{/* The user's text comes first, so that a mistake in it is reported with its own line number. */}}
{{- define "toolweir.file" -}}
{{ .Values.config }}
{{- range $table, $entries := include "toolweir.settings" . | fromJson }}
{{- if $entries }}

[{{ include "toolweir.key" $table }}]
{{- range $key, $value := $entries }}
{{ include "toolweir.key" $key }} = {{ include "toolweir.toml" $value }}
{{- end }}
{{- end }}
{{- end }}
{{ end }}

{{/* The files of /etc/toolweir. */}}
{{- define "toolweir.files" -}}
{{- $files := dict "toolweir.toml" (include "toolweir.file" .) }}
{{- with .Values.lock }}{{ $_ := set $files "toolweir.lock" . }}{{ end }}
{{- merge $files .Values.files | toYaml }}
{{- end }}

{{/* Changes with the settings that a gateway reads only at start. It follows the others without a restart. */}}
{{- define "toolweir.startChecksum" -}}
{{- $settings := include "toolweir.settings" . | fromJson }}
{{- list $settings.server.threads (pick $settings "log" "audit" "cluster" "store") | toJson | sha256sum }}
{{- end }}

{{/* Always holds "toolweir", by which the alerts know the scrape job, and leaves room for suffixes. */}}
{{- define "toolweir.name" -}}
{{- if gt (len .Release.Name) 43 }}{{ fail "the release's name may have 43 characters" }}{{ end -}}
{{- contains "toolweir" .Release.Name | ternary .Release.Name (printf "%s-toolweir" .Release.Name) -}}
{{- end }}

{{- define "toolweir.selector" -}}
app.kubernetes.io/name: toolweir
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "toolweir.labels" -}}
{{ include "toolweir.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the replicas' pods and the validating pod have in common. */}}
{{- define "toolweir.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "serviceAccountName" "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "toolweir.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
workingDir: /etc/toolweir
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
resources: {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{- define "toolweir.adminScheme" -}}
{{ hasKey (.Values.settings.admin | default dict) "tls" | ternary "https" "http" }}
{{- end }}

{{- $name := include "toolweir.name" . }}
{{- $labels := merge (include "toolweir.labels" . | fromYaml) .Values.monitoring.labels | toYaml }}
{{- if .Values.monitoring.podMonitor }}
---
# Its job is NAMESPACE/NAME, which keeps each release apart in the dashboard and the alerts.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "toolweir.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      {{- if eq (include "toolweir.adminScheme" .) "https" }}
      # No certificate is for a pod's address, and the scraper sends no secret.
      scheme: https
      tlsConfig: { insecureSkipVerify: true }
      {{- end }}
      interval: 15s
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance }
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels:
    {{- $labels | nindent 4 }}
    grafana_dashboard: "1"
data:
  toolweir.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}

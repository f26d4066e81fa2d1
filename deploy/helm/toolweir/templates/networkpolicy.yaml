{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "toolweir.name" . }}
  labels: {{- include "toolweir.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "toolweir.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8800 }]
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- with .Values.networkPolicy.adminFrom }}
    - ports: [{ port: 8801 }]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}

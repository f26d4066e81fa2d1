apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "toolweir.name" . }}
  labels: {{- include "toolweir.labels" . | nindent 4 }}
data: {{- include "toolweir.files" . | nindent 2 }}

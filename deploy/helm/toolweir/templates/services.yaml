{{- $name := include "toolweir.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "toolweir.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if gt (int .Values.replicaCount) 1 }}
  # A Service cannot hash on the credential. For callers that bypass the ingress, their address comes closest.
  sessionAffinity: ClientIP
  {{- end }}
  selector: {{- include "toolweir.selector" . | nindent 4 }}
  ports:
    - { name: mcp, port: {{ .Values.service.port }}, targetPort: mcp }
---
# Apart from the other, so that no service.type can publish the admin port.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-admin
  labels: {{- include "toolweir.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A replica that is not ready is the one to look at.
  publishNotReadyAddresses: true
  selector: {{- include "toolweir.selector" . | nindent 4 }}
  ports:
    - { name: admin, port: 8801, targetPort: admin }

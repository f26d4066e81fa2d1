{{- define "toolweir.ingressAnnotations" -}}
{{- $credential := "${http_x_agent_key}${http_authorization}" }}
# A caller's children, legacy sessions and parked calls live on one replica, so its credential picks the replica.
nginx.ingress.kubernetes.io/upstream-hash-by: {{ $credential | replace "{" "" | replace "}" "" }}
# Event streams pass at once and stay open. The gateway limits bodies itself, and records what it refuses.
nginx.ingress.kubernetes.io/proxy-buffering: "off"
nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
nginx.ingress.kubernetes.io/proxy-read-timeout: "3660"
nginx.ingress.kubernetes.io/proxy-body-size: "0"
# The same for F5's NGINX Ingress Controller.
nginx.org/lb-method: hash {{ $credential }} consistent
nginx.org/proxy-buffering: "false"
nginx.org/proxy-read-timeout: 3660s
# It buffers a body before the gateway sees the key, so this is just above limits.max_request.
nginx.org/client-max-body-size: 17m
{{- end }}

{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "toolweir.name" $ }}
  labels: {{- include "toolweir.labels" $ | nindent 4 }}
  annotations: {{- mergeOverwrite (include "toolweir.ingressAnnotations" $ | fromYaml) .annotations | toYaml | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          # OAuth's metadata is under /.well-known, beside /mcp.
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "toolweir.name" $ }}
                port: { name: mcp }
{{- end }}
{{- end }}

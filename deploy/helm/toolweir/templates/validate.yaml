{{- if .Values.validateOnUpgrade }}
{{- $name := printf "%s-validate" (include "toolweir.name" .) }}
# Running replicas would refuse a bad file and go on, so the upgrade would seem to work until one of them restarted.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- include "toolweir.files" . | nindent 2 }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  # Not the replicas' labels, or the Service would send calls here. A mesh's sidecar would never exit.
  labels:
    sidecar.istio.io/inject: "false"
  annotations:
    linkerd.io/inject: disabled
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "toolweir.pod" . | nindent 2 }}
  {{- /* A rule that keeps replicas apart could leave this pod no node, and so stop every upgrade. */}}
  affinity: {{ pick .Values.affinity "nodeAffinity" | toJson }}
  restartPolicy: Never
  containers:
    - name: validate
      {{- include "toolweir.container" . | nindent 6 }}
      args: [validate, --no-secrets]
      volumeMounts:
        - { name: config, mountPath: /etc/toolweir, readOnly: true }
  volumes:
    - name: config
      configMap:
        name: {{ $name }}
{{- end }}

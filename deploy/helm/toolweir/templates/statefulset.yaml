{{- $name := include "toolweir.name" . }}
# A replica's journal may hold records that are nowhere else yet, so each keeps its name and its volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "toolweir.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  serviceName: {{ $name }}-admin
  # No replica waits for another to start. Updates still go one at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "toolweir.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "toolweir.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/start" (include "toolweir.startChecksum" .)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "toolweir.pod" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.timeoutSeconds 15 }}
      # The pause container is then PID 1, and reaps whatever child processes leave behind.
      shareProcessNamespace: true
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "toolweir.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: toolweir
          {{- include "toolweir.container" . | nindent 10 }}
          args: [serve]
          env: {{- prepend .Values.env (dict "name" "HOME" "value" "/tmp") | toYaml | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - { name: mcp, containerPort: 8800 }
            - { name: admin, containerPort: 8801 }
          # The admin port stays open while calls drain.
          startupProbe:
            httpGet: { path: /healthz, port: admin, scheme: {{ include "toolweir.adminScheme" . | upper }} }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: admin, scheme: {{ include "toolweir.adminScheme" . | upper }} }
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin, scheme: {{ include "toolweir.adminScheme" . | upper }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Whole folders: a subPath would never see an update.
          volumeMounts:
            - { name: config, mountPath: /etc/toolweir, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/toolweir, readOnly: true }
            - { name: data, mountPath: /var/lib/toolweir }
            - { name: tmp, mountPath: /tmp }
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        - name: secrets
          secret:
            secretName: {{ .Values.existingSecret | default $name | quote }}
            defaultMode: 288 # 0440
        - name: tmp
          emptyDir: {}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.persistence.size }}
{{- if gt (int .Values.replicaCount) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "toolweir.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "toolweir.selector" . | nindent 6 }}
{{- end }}

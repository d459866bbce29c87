apiVersion: v1
kind: Service
metadata:
  {{- include "flux-sops.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "flux-sops.selector" . | nindent 4 }}
  ports:
    - name: http-prom
      port: 8080
      targetPort: http-prom
{{- if .Values.metrics.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "flux-sops.metadata" . | nindent 2 }}
    {{- with .Values.metrics.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "flux-sops.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http-prom
{{- end }}

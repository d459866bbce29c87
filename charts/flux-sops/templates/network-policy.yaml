{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "flux-sops.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "flux-sops.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- toYaml .Values.networkPolicy.metricsFrom | nindent 8 }}
      ports:
        - port: 8080
          protocol: TCP
{{- end }}

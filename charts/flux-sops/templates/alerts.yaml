{{- if .Values.metrics.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "flux-sops.metadata" . | nindent 2 }}
    {{- with .Values.metrics.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: flux-sops
      rules:
        - alert: FluxSopsDecryptionFailing
          expr: flux_sops_releases{decrypted="False"} > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: HelmReleases cannot get their values. Run `flux-sops doctor`.
        - alert: FluxSopsReleasesHeld
          expr: flux_sops_held_releases > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: HelmReleases wait for a source or a Kustomization. Run `flux-sops doctor`.
        - alert: FluxSopsSetupProblems
          expr: flux_sops_setup_problems > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The installation is incomplete. Run `flux-sops doctor`.
        - alert: FluxSopsAbsent
          expr: absent(flux_sops_setup_problems)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The controller is down, so every change to its HelmReleases is held.
{{- end }}

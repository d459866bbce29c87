{{- if and (include "flux-sops.pairs" .) (not .Values.policies.allowOverride) }}
# The gate ignores the override. This says so to whoever tries it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-no-override
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  {{- include "flux-sops.neverInvalid" . | nindent 2 }}
  matchConstraints:
    {{- include "flux-sops.matchReleases" (list "CREATE, UPDATE" "helmreleases") | nindent 4 }}
  variables:
    {{- range $name, $object := dict "before" "oldObject" "after" "object" }}
    - name: {{ $name }}
      expression: "{{ $object }} == null ? '' : {{ $object }}.metadata.?annotations[?'flux-sops/use-last-values'].orValue('')"
    {{- end }}
  validations:
    - reason: Forbidden
      message: "the administrator has forbidden flux-sops/use-last-values; fix what ValuesDecrypted reports instead"
      expression: "variables.after in ['', variables.before]"
---
{{ include "flux-sops.denyingBinding" "flux-sops-no-override" }}
{{- end }}

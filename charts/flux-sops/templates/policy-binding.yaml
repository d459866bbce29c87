{{- if include "flux-sops.pairs" . }}
# Only the controller writes the annotations that open the gate. Anyone may remove them, which closes it. On a new
# object they mean nothing, since they name the UID of another.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-binding
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  {{- include "flux-sops.neverInvalid" . | nindent 2 }}
  matchConstraints:
    {{- include "flux-sops.matchReleases" (list "UPDATE" "helmreleases") | nindent 4 }}
  variables:
    - name: written
      expression: >-
        ['bound-spec', 'bound-values', 'bound-chart', 'token', 'record'].map(name, 'flux-sops/' + name).filter(name,
          object.metadata.?annotations[?name].hasValue() &&
          object.metadata.?annotations[?name] != oldObject.metadata.?annotations[?name])
  validations:
    - reason: Forbidden
      expression: >-
        size(variables.written) == 0 || {{ include "flux-sops.isOurWrite" . }}
      messageExpression: >-
        'only the flux-sops controller writes the annotation ' + variables.written[0] + '; remove it from your manifest'
---
{{ include "flux-sops.denyingBinding" "flux-sops-binding" }}
{{- end }}

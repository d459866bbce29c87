{{- if and .Values.sopsSecrets.enabled .Values.sopsSecrets.installCRD }}
{{- $templates := include "flux-sops.field" (list "spec.secretTemplates" "[]") }}
# The constraints on a SopsSecret. In its CRD they would make Flux's `force` delete it, and with it its Secrets.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-sops-secret
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  {{- include "flux-sops.neverInvalid" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - apiGroups: [isindir.github.com]
        apiVersions: [v1alpha3]
        operations: [CREATE, UPDATE]
        resources: [sopssecrets]
  matchConditions:
    - name: has-spec
      expression: "has(object.spec)"
    {{- include "flux-sops.specChanges" . | nindent 4 }}
  validations:
    - reason: Forbidden
      message: "spec.secretTemplates must have at least 1 template"
      expression: >-
        size({{ $templates }}) >= 1
    - reason: Forbidden
      message: "each of spec.secretTemplates needs a name"
      expression: >-
        {{ $templates }}.all(template, dyn(template) != null && dyn(template).?name.orValue(null) != null)
---
{{ include "flux-sops.denyingBinding" "flux-sops-sops-secret" }}
{{- end }}

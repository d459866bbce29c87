{{- if include "flux-sops.pairs" . }}
# Rejects a HelmRelease whose valuesFrom would not give helm-controller the decrypted values.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-reference
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  {{- include "flux-sops.neverInvalid" . | nindent 2 }}
  matchConstraints:
    objectSelector: {{ toJson (.Values.policies.objectSelector | default dict) }}
    {{- include "flux-sops.matchReleases" (list "CREATE, UPDATE" "helmreleases") | nindent 4 }}
  matchConditions:
    - name: ours
      expression: >-
        {{ include "flux-sops.usesFields" . }} || {{ include "flux-sops.hasAnnotation" . }}
    {{- include "flux-sops.specChanges" . | nindent 4 }}
  validations:
    - reason: Forbidden
      expression: >-
        {{- include "flux-sops.hasReference" . | nindent 8 }}
      messageExpression: >-
        'spec.valuesFrom must list the decrypted values; add: valuesFrom: [{kind: Secret, name: ' +
        object.metadata.name + '-decrypted-values}]'
---
{{ include "flux-sops.denyingBinding" "flux-sops-reference" }}
{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- $wanted := toString .Values.policies.mutating }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") $version) }}
---
# Adds that entry, so that users need not.
apiVersion: admissionregistration.k8s.io/{{ $version | default "v1" }}
kind: MutatingAdmissionPolicy
metadata:
  name: flux-sops-add-reference
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  {{- include "flux-sops.neverInvalid" . | nindent 2 }}
  reinvocationPolicy: IfNeeded
  matchConstraints:
    objectSelector: {{ toJson (.Values.policies.objectSelector | default dict) }}
    {{- include "flux-sops.matchReleases" (list "CREATE, UPDATE" "helmreleases") | nindent 4 }}
  matchConditions:
    - name: ours
      expression: >-
        {{ include "flux-sops.usesFields" . }}
    # Flux's CRD would answer a longer entry with 422.
    - name: fits
      expression: "size(object.metadata.name) <= 236"
    - name: missing
      expression: >-
        !has(object.spec.valuesFrom) ||
        !object.spec.valuesFrom.exists(v, v.kind == 'Secret' && v.name == object.metadata.name + '-decrypted-values')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          has(object.spec.valuesFrom)
          ? [JSONPatch{op: 'add', path: '/spec/valuesFrom/0', value: {'kind': 'Secret', 'name': object.metadata.name + '-decrypted-values'}}]
          : [JSONPatch{op: 'add', path: '/spec/valuesFrom', value: [{'kind': 'Secret', 'name': object.metadata.name + '-decrypted-values'}]}]
---
apiVersion: admissionregistration.k8s.io/{{ $version | default "v1" }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: flux-sops-add-reference
spec:
  policyName: flux-sops-add-reference
{{- end }}
{{- end }}

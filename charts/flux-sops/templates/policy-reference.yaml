{{- if include "flux-sops.pairs" . }}
# Rejects a HelmRelease whose valuesFrom would not give helm-controller the decrypted values.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-reference
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "flux-sops.matchReleases" (list . "CREATE, UPDATE" "helmreleases") | nindent 4 }}
  matchConditions:
    - name: ours
      expression: >-
        {{ include "flux-sops.usesFields" . }}
    # A finalizer must be removable from an object that predates this policy.
    - name: spec-changes
      expression: "oldObject == null || object.spec != oldObject.spec"
  validations:
    - expression: >-
        {{- include "flux-sops.hasReference" . | nindent 8 }}
      messageExpression: >-
        'spec.valuesFrom must start with the decrypted values; add: valuesFrom: [{kind: Secret, name: ' +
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
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    {{- include "flux-sops.matchReleases" (list . "CREATE, UPDATE" "helmreleases") | nindent 4 }}
  matchConditions:
    - name: ours
      expression: >-
        {{ include "flux-sops.usesFields" . }}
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

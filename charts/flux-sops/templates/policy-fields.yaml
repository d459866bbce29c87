{{- if .Values.policies.fields }}
{{- $name := printf "flux-sops-fields-%s-%s" .Release.Namespace .Release.Name }}
# The constraints on our fields. In the CRD they would be answered with 422, at which Flux's `force` deletes the object.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  {{- include "flux-sops.neverInvalid" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        operations: [CREATE, UPDATE]
        resources: [helmreleases]
  matchConditions:
    - name: ours
      expression: >-
        {{ include "flux-sops.usesFields" . }} ||
        {{ include "flux-sops.has" "spec.decryption" }} || {{ include "flux-sops.has" "spec.valuesFilesSourceRef" }}
    {{- include "flux-sops.specChanges" . | nindent 4 }}
  validations:
    - reason: Forbidden
      message: "spec.valuesFilesEncrypted needs spec.decryption, with provider: sops and a secretRef"
      expression: >-
        !{{ include "flux-sops.has" "spec.valuesFilesEncrypted" }} || {{ include "flux-sops.has" "spec.decryption" }}
    - reason: Forbidden
      message: "spec.decryption.provider: Unsupported value, or none; it must be sops"
      expression: >-
        !{{ include "flux-sops.has" "spec.decryption" }} ||
        {{ include "flux-sops.field" (list "spec.decryption.provider" "''") }} == 'sops'
    - reason: Forbidden
      message: >-
        spec.valuesFilesSourceRef.kind: Unsupported value, or none; it must be GitRepository, OCIRepository, Bucket or
        ExternalArtifact
      expression: >-
        !{{ include "flux-sops.has" "spec.valuesFilesSourceRef" }} ||
        {{ include "flux-sops.field" (list "spec.valuesFilesSourceRef.kind" "''") }} in
        ['GitRepository', 'OCIRepository', 'Bucket', 'ExternalArtifact']
    {{- range $list, $parent := dict
      "spec.valuesFilesPlain" "spec.valuesFilesPlain"
      "spec.valuesFilesEncrypted" "spec.valuesFilesEncrypted"
      "spec.valuesReferences.files" "spec.valuesReferences" }}
    {{- $files := include "flux-sops.field" (list $list "[]") }}
    - reason: Forbidden
      message: "{{ $list }} must list at least 1 file, and at most 64"
      expression: >-
        !{{ include "flux-sops.has" $parent }} || (size({{ $files }}) >= 1 && size({{ $files }}) <= 64)
    - reason: Forbidden
      message: "each path in {{ $list }} must have at least 1 character, and at most 1024"
      expression: >-
        {{ $files }}.all(path, dyn(path) != null && size(path) >= 1 && size(path) <= 1024)
    - reason: Forbidden
      message: >-
        each path in {{ $list }} must be a file's relative path, free of '..'; for a file outside the chart, set
        valuesFilesSourceRef
      expression: >-
        size({{ $files }}) > 64 ||
        {{ $files }}.all(path, dyn(path) == null || size(path) > 1024 || !path.matches('^/|(^|/)[.][.](/|$)|^[./ ]+$'))
    {{- end }}
    {{- /* A name, the field whose presence makes it required, and its greatest length. */}}
    {{- range list
      (list "spec.decryption.secretRef.name" "spec.decryption.secretRef" 253)
      (list "spec.decryption.serviceAccountName" "spec.decryption.serviceAccountName" 253)
      (list "spec.valuesFilesSourceRef.name" "spec.valuesFilesSourceRef" 253)
      (list "spec.valuesFilesSourceRef.namespace" "spec.valuesFilesSourceRef.namespace" 63)
      (list "spec.valuesReferences.secretRef.name" "spec.valuesReferences" 253)
      (list "spec.valuesReferences.serviceAccountName" "spec.valuesReferences.serviceAccountName" 253) }}
    {{- $name := include "flux-sops.field" (list (index . 0) "''") }}
    - reason: Forbidden
      message: "{{ index . 0 }} must have at least 1 character, and at most {{ index . 2 }}"
      expression: >-
        !{{ include "flux-sops.has" (index . 1) }} || ({{ $name }} != '' && size({{ $name }}) <= {{ index . 2 }})
    {{- end }}
    - reason: Forbidden
      message: "spec.upgrade.preserveValues would bring old secrets back; remove it"
      expression: >-
        !{{ include "flux-sops.usesFields" . }} || !{{ include "flux-sops.field" (list "spec.upgrade.preserveValues" "false") }}
    - reason: Forbidden
      message: "the name must leave room for -decrypted-values: 236 characters at most"
      expression: >-
        !{{ include "flux-sops.usesFields" . }} || size(object.metadata.name) <= 236
---
{{ include "flux-sops.denyingBinding" $name }}
{{- end }}

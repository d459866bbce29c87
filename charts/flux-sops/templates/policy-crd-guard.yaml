{{- if .Values.policies.crdGuard }}
# Applying Flux's stock CRD would strip our fields from every HelmRelease.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-crd-guard
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  {{- include "flux-sops.neverInvalid" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [customresourcedefinitions]
        resourceNames: [helmreleases.helm.toolkit.fluxcd.io]
  variables:
    - name: specFields
      expression: "['valuesFilesPlain', 'valuesFilesEncrypted', 'valuesFilesSourceRef', 'decryption', 'valuesReferences']"
    # For each version, its name and then those of our fields that it has.
    {{- range $name, $object := dict "before" "oldObject" "after" "object" }}
    - name: {{ $name }}
      expression: >-
        dyn({{ $object }}).spec.versions.map(v, [string(v.name)] +
          (v.?schema.?openAPIV3Schema.?properties.?status.?properties.?encryptedValues.hasValue() ? ['encryptedValues'] : []) +
          variables.specFields.filter(field, field in v.?schema.?openAPIV3Schema.?properties.?spec.?properties.orValue({})))
    {{- end }}
  validations:
    - reason: Forbidden
      message: >-
        this update drops the fields of flux-sops from the HelmRelease CRD; add the output of
        `flux-sops crd patch -o kustomize{{ if eq .Values.delivery "flux" }} --require-reference{{ end }}` to the
        kustomization in flux-system, or to leave flux-sops, delete the ValidatingAdmissionPolicyBinding flux-sops-crd-guard
      # A Flux upgrade may drop a beta version altogether.
      expression: >-
        variables.before.all(old, size(old) == 1 || variables.after.exists(kept, old.all(name, name in kept)) ||
          (old[0] != 'v2' && !dyn(object).spec.versions.exists(v, v.name == old[0] && v.served)))
---
{{ include "flux-sops.denyingBinding" "flux-sops-crd-guard" }}
{{- end }}

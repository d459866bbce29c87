{{- if .Values.policies.crdGuard }}
# Applying Flux's stock CRD would strip our fields from every HelmRelease.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-crd-guard
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [customresourcedefinitions]
        resourceNames: [helmreleases.helm.toolkit.fluxcd.io]
  variables:
    {{- range $name, $object := dict "before" "oldObject" "after" "object" }}
    - name: {{ $name }}
      expression: "dyn({{ $object }}).spec.versions.filter(v, v.name == 'v2').map(v, v.schema.openAPIV3Schema.properties)"
    {{- end }}
  validations:
    - message: >-
        this update drops the fields of flux-sops from the HelmRelease CRD; add the output of
        `flux-sops crd patch -o kustomize` to the kustomization in flux-system
      expression: >-
        variables.before.all(before,
          ['valuesFilesEncrypted', 'valuesFilesSourceRef', 'decryption', 'valuesReferences', 'valuesBinding'].all(field,
            !(field in before.spec.properties) || variables.after.exists(after, field in after.spec.properties)) &&
          (!('encryptedValues' in before.status.properties) ||
            variables.after.exists(after, 'encryptedValues' in after.status.properties)))
---
{{ include "flux-sops.denyingBinding" "flux-sops-crd-guard" }}
{{- end }}

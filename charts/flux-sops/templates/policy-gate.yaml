{{- if include "flux-sops.pairs" . }}
# Before an install or upgrade, helm-controller records the attempt in the status, and gives up if it cannot.
# This admits an attempt only while the published values belong to its chart.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-gate
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "flux-sops.matchReleases" (list . "UPDATE" "helmreleases/status") | nindent 4 }}
  matchConditions:
    - name: ours
      expression: >-
        {{ include "flux-sops.usesFields" . }} || object.?spec.?valuesBinding.hasValue()
    - name: new-attempt
      expression: >-
        object.?status.?lastAttemptedGeneration != oldObject.?status.?lastAttemptedGeneration ||
        object.?status.?lastAttemptedRevision != oldObject.?status.?lastAttemptedRevision ||
        object.?status.?lastAttemptedRevisionDigest != oldObject.?status.?lastAttemptedRevisionDigest ||
        object.?status.?lastAttemptedConfigDigest != oldObject.?status.?lastAttemptedConfigDigest
  variables:
    - name: binding
      expression: "dyn(object.spec).?valuesBinding.orValue({})"
    - name: chartSource
      expression: "has(object.spec.chart) ? dyn(object.spec.chart.spec.sourceRef) : dyn(object.spec.chartRef)"
    - name: chart
      expression: >-
        variables.chartSource.kind + '/' + variables.chartSource.?namespace.orValue('') + '/' + variables.chartSource.name +
        (has(object.spec.chart) ? '/' + object.spec.chart.spec.chart + '@' + object.spec.chart.spec.?version.orValue('*') : '')
    - name: source
      expression: >-
        !{{ include "flux-sops.has" "spec.valuesFilesSourceRef" }} ? '' : object.spec.valuesFilesSourceRef.kind + '/' +
        {{ include "flux-sops.field" (list "spec.valuesFilesSourceRef.namespace" "''") }} + '/' + object.spec.valuesFilesSourceRef.name
    - name: boundDigest
      expression: "variables.binding.?chartRevisionDigest.orValue('')"
    - name: attemptedDigest
      expression: "object.?status.?lastAttemptedRevisionDigest.orValue('')"
  validations:
    - reason: Forbidden
      message: "held: the decrypted values are not published yet; see the ValuesDecrypted condition"
      expression: >-
        has(variables.binding.token) && object.?status.?encryptedValues.?token.orValue('') == variables.binding.token
    - reason: Forbidden
      message: "held: this attempt is for an earlier generation of the HelmRelease"
      expression: "object.?status.?lastAttemptedGeneration.orValue(0) == object.metadata.generation"
    - reason: Forbidden
      message: "held: the values were decrypted for another chart, file list or source; see the ValuesDecrypted condition"
      expression: >-
        variables.binding.?chart.orValue('') == variables.chart &&
        variables.binding.?source.orValue('') == variables.source &&
        variables.binding.?files.orValue([]) == {{ include "flux-sops.field" (list "spec.valuesFilesEncrypted" "[]") }} &&
        variables.binding.?referenceFiles.orValue([]) == {{ include "flux-sops.field" (list "spec.valuesReferences.files" "[]") }} &&
        variables.binding.?referenceSecret.orValue('') == {{ include "flux-sops.field" (list "spec.valuesReferences.secretRef.name" "''") }}
    - reason: Forbidden
      message: "held: the values for this chart revision are not published yet; see the ValuesDecrypted condition"
      expression: >-
        variables.boundDigest == ''
        ? variables.attemptedDigest == '' &&
          object.?status.?lastAttemptedRevision.orValue('') == variables.binding.?chartRevision.orValue('none')
        : variables.attemptedDigest == variables.boundDigest || variables.attemptedDigest.endsWith('@' + variables.boundDigest)
    - reason: Forbidden
      message: "held: spec.valuesFrom does not start with the Secret that holds the decrypted values"
      expression: >-
        {{- include "flux-sops.hasReference" . | nindent 8 }}
---
{{ include "flux-sops.denyingBinding" "flux-sops-gate" }}
{{- end }}

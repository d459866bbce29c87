{{- if include "flux-sops.pairs" . }}
# helm-controller writes to the status before each step that it takes, and gives up if it cannot. This admits its
# writes only while the published values belong to the spec and the chart.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-gate
  labels:
    {{- include "flux-sops.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "flux-sops.matchReleases" (list "UPDATE" "helmreleases/status") | nindent 4 }}
  matchConditions:
    - name: ours
      expression: >-
        {{ include "flux-sops.usesFields" . }} || object.?spec.?valuesBinding.hasValue()
    - name: not-deleted
      expression: "!has(object.metadata.deletionTimestamp)"
    - name: not-our-write
      expression: >-
        !{{ include "flux-sops.isOurWrite" . }}
  variables:
    - name: binding
      expression: "dyn(object.spec).?valuesBinding.orValue({})"
    - name: isOverridden
      expression: >-
        {{ .Values.policies.allowOverride }} && has(variables.binding.token) &&
        object.metadata.?annotations[?'flux-sops/use-last-values'].orValue('') == variables.binding.token
    - name: hasToken
      expression: >-
        has(variables.binding.token) && object.?status.?encryptedValues.?token.orValue('') == variables.binding.token
    # A binding without a generation holds for every generation.
    - name: isSpecBound
      expression: >-
        has(variables.binding.token) &&
        variables.binding.?generation.orValue(object.metadata.generation) == object.metadata.generation
    # Each is one condition, or an empty map.
    {{- range $when, $object := dict "old" "oldObject" "new" "object" }}
    {{- range $type := list "Ready" "Reconciling" "Stalled" "ValuesDecrypted" }}
    - name: {{ $when }}{{ $type }}
      expression: "(dyn({{ $object }}).?status.?conditions.orValue([]).filter(c, c.type == '{{ $type }}') + [{}])[0]"
    {{- end }}
    - name: {{ $when }}Results
      expression: >-
        ['Released', 'TestSuccess', 'Remediated'].map(t,
          dyn({{ $object }}).?status.?conditions.orValue([]).filter(c, c.type == t).map(c, c.status + c.message))
    {{- end }}
    - name: isAttempt
      expression: >-
        object.?status.?lastAttemptedGeneration != oldObject.?status.?lastAttemptedGeneration ||
        object.?status.?lastAttemptedRevision != oldObject.?status.?lastAttemptedRevision ||
        object.?status.?lastAttemptedRevisionDigest != oldObject.?status.?lastAttemptedRevisionDigest ||
        object.?status.?lastAttemptedConfigDigest != oldObject.?status.?lastAttemptedConfigDigest
    - name: isGatedAttempt
      expression: "variables.isAttempt && !variables.isOverridden"
    # The result of an action that was admitted earlier is always let through, or helm-controller would lose it.
    - name: guardsConditions
      expression: >-
        !(variables.hasToken && variables.isSpecBound) && !variables.isOverridden &&
        variables.oldValuesDecrypted == variables.newValuesDecrypted && variables.oldResults == variables.newResults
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
    # An attempt is recorded right before an install or upgrade.
    - reason: Forbidden
      message: "held: the decrypted values are not published yet; see the ValuesDecrypted condition"
      expression: "!variables.isGatedAttempt || variables.hasToken"
    - reason: Forbidden
      message: "held: this attempt is for an earlier generation of the HelmRelease"
      expression: "!variables.isAttempt || object.?status.?lastAttemptedGeneration.orValue(0) == object.metadata.generation"
    - reason: Forbidden
      message: "held: the values were decrypted for another chart, file list or source; see the ValuesDecrypted condition"
      expression: >-
        !variables.isGatedAttempt ||
        variables.binding.?chart.orValue('') == variables.chart &&
        variables.binding.?source.orValue('') == variables.source &&
        variables.binding.?files.orValue([]) == {{ include "flux-sops.field" (list "spec.valuesFilesEncrypted" "[]") }} &&
        variables.binding.?referenceFiles.orValue([]) == {{ include "flux-sops.field" (list "spec.valuesReferences.files" "[]") }} &&
        variables.binding.?referenceSecret.orValue('') == {{ include "flux-sops.field" (list "spec.valuesReferences.secretRef.name" "''") }}
    - reason: Forbidden
      message: "held: the spec has changed since the values were bound to it; see the ValuesDecrypted condition"
      expression: "!variables.isGatedAttempt || variables.isSpecBound"
    - reason: Forbidden
      message: "held: the values for this chart revision are not published yet; see the ValuesDecrypted condition"
      expression: >-
        !variables.isGatedAttempt ? true : variables.boundDigest == ''
        ? variables.attemptedDigest == '' &&
          object.?status.?lastAttemptedRevision.orValue('') == variables.binding.?chartRevision.orValue('none')
        : variables.attemptedDigest == variables.boundDigest || variables.attemptedDigest.endsWith('@' + variables.boundDigest)
    - reason: Forbidden
      message: "held: spec.valuesFrom does not list the Secret that holds the decrypted values"
      expression: >-
        !variables.isAttempt ||
        {{- include "flux-sops.hasReference" . | nindent 8 }}
    # The first write of a reconciliation. What follows it would uninstall a renamed release, or report a missing Secret.
    # After a failure with the spec as it was, helm-controller may go on: it can still roll back and correct drift.
    - reason: Forbidden
      message: "held: flux-sops has not published the values for this spec; see the ValuesDecrypted condition"
      expression: >-
        !variables.guardsConditions || variables.newReconciling == variables.oldReconciling ||
        variables.newReconciling.?message.orValue('') != 'Fulfilling prerequisites' ||
        variables.isSpecBound && variables.oldValuesDecrypted.?status.orValue('') == 'False' && size(variables.oldStalled) == 0
    # flux-sops copies ValuesDecrypted to Ready. That copy stays, and no action is announced that will not run.
    - reason: Forbidden
      message: "held: Ready says why the values are not published, and stays until they are"
      expression: >-
        !variables.guardsConditions ||
        variables.newReady.?message.orValue('') == variables.oldReady.?message.orValue('') ||
        variables.newReady.?status.orValue('') == 'True' && variables.oldValuesDecrypted.?reason.orValue('') == 'RevisionSuperseded' ||
        (size(variables.oldValuesDecrypted) == 0 ||
          variables.oldReady.?message.orValue('') != variables.oldValuesDecrypted.message) &&
        !variables.newReady.?message.orValue('').startsWith("Running '")
---
{{ include "flux-sops.denyingBinding" "flux-sops-gate" }}
{{- end }}

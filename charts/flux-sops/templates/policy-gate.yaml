{{- if include "flux-sops.pairs" . }}
# helm-controller writes to the status before each step that it takes, and gives up if it cannot. This admits its
# writes only while the published values belong to the spec and the chart. It looks for no words in any message.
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
    # Our condition outlasts the loss of our fields, until the controller has let the release go.
    - name: ours
      expression: >-
        {{ include "flux-sops.usesFields" . }} || {{ include "flux-sops.hasAnnotation" . }} ||
        dyn(oldObject).?status.?conditions.orValue([]).exists(c, c.type == 'ValuesDecrypted')
    - name: not-deleted
      expression: "!has(object.metadata.deletionTimestamp)"
    - name: not-our-write
      expression: >-
        !{{ include "flux-sops.isOurWrite" . }}
  variables:
    - name: annotations
      expression: "dyn(object).metadata.?annotations.orValue({})"
    - name: isOverridden
      expression: >-
        {{ .Values.policies.allowOverride }} && 'flux-sops/token' in variables.annotations &&
        variables.annotations[?'flux-sops/use-last-values'] == variables.annotations[?'flux-sops/token']
    - name: isSpecBound
      expression: >-
        variables.annotations[?'flux-sops/bound-spec'].orValue('') ==
        dyn(object).metadata.uid + '/' + string(dyn(object).metadata.generation) &&
        variables.annotations[?'flux-sops/bound-values'] == variables.annotations[?'flux-sops/values']
    - name: isOpen
      expression: "variables.isSpecBound && 'flux-sops/bound-chart' in variables.annotations"
    {{- range $when, $object := dict "old" "oldObject" "new" "object" }}
    - name: {{ $when }}
      expression: "dyn({{ $object }}).?status.orValue({})"
    - name: {{ $when }}Conditions
      expression: "variables.{{ $when }}.?conditions.orValue([])"
    {{- end }}
    # An attempt is recorded right before an install or upgrade.
    - name: isAttempt
      expression: >-
        ['lastAttemptedGeneration', 'lastAttemptedRevision', 'lastAttemptedRevisionDigest', 'lastAttemptedConfigDigest']
        .exists(field, variables.new[?field] != variables.old[?field])
    - name: isGatedAttempt
      expression: "variables.isAttempt && !variables.isOverridden"
    # The result of an action that was admitted earlier is always let through, or helm-controller would lose it.
    - name: mayChangeConditions
      expression: >-
        variables.isOverridden || ['Released', 'TestSuccess', 'Remediated'].exists(t,
          variables.oldConditions.filter(c, c.type == t).map(c, c.status + c.message) !=
          variables.newConditions.filter(c, c.type == t).map(c, c.status + c.message))
    # A digest if it has a colon, and otherwise a version.
    - name: boundChart
      expression: "variables.annotations[?'flux-sops/bound-chart'].orValue('')"
    - name: attemptedDigest
      expression: "variables.new.?lastAttemptedRevisionDigest.orValue('')"
  validations:
    - reason: Forbidden
      message: "held: the decrypted values are not published for this spec; see the ValuesDecrypted condition"
      expression: "!variables.isGatedAttempt || variables.isOpen"
    - reason: Forbidden
      message: "held: this attempt is for an earlier generation of the HelmRelease"
      expression: "!variables.isAttempt || variables.new.?lastAttemptedGeneration.orValue(0) == dyn(object).metadata.generation"
    - reason: Forbidden
      message: "held: the values for this chart revision are not published yet; see the ValuesDecrypted condition"
      expression: >-
        !variables.isGatedAttempt ? true : variables.boundChart.contains(':')
        ? variables.attemptedDigest == variables.boundChart || variables.attemptedDigest.endsWith('@' + variables.boundChart)
        : variables.attemptedDigest == '' && variables.new.?lastAttemptedRevision.orValue('') == variables.boundChart
    # helm-controller copies this annotation, as it read it, into the same write as its attempt.
    - reason: Forbidden
      message: "held: this attempt began before the values were published"
      expression: >-
        !variables.isGatedAttempt ||
        variables.new.?lastHandledResetAt.orValue('') == variables.annotations[?'reconcile.fluxcd.io/resetAt'].orValue('none')
    # So no ConfigMap or Secret changes a release before flux-sops has seen which commit it is from.
    - reason: Forbidden
      message: "held: the values have changed since they were published; if this lasts, run `flux reconcile hr --reset`"
      expression: >-
        !variables.isGatedAttempt ||
        variables.new.?lastAttemptedConfigDigest == variables.old.?lastAttemptedConfigDigest ||
        variables.new.?lastHandledResetAt != variables.old.?lastHandledResetAt
    - reason: Forbidden
      message: "held: spec.valuesFrom does not list the Secret that holds the decrypted values"
      expression: >-
        !variables.isAttempt ||
        {{- include "flux-sops.hasReference" . | nindent 8 }}
    # This stops the first write of a reconciliation. What follows it would uninstall a renamed release.
    - reason: Forbidden
      message: "held: flux-sops has not published the values for this spec; see the ValuesDecrypted condition"
      expression: >-
        variables.isSpecBound || variables.mayChangeConditions || variables.oldConditions == variables.newConditions
    # While a health check waits for a held release, we answer it with Stalled or with Ready=True. The first write of a
    # reconciliation would replace either answer by Reconciling, and the check would run into its timeout.
    - reason: Forbidden
      message: "held: the conditions answer a health check; see the ValuesDecrypted condition"
      expression: >-
        variables.isOpen || variables.mayChangeConditions || variables.oldConditions == variables.newConditions ||
        !variables.oldConditions.exists(c, c.type == 'ValuesDecrypted' && c.status != 'True') ||
        !variables.oldConditions.exists(c, c.type in ['Stalled', 'Ready'] && c.status == 'True')
    # After a failure with the spec as it was, helm-controller can still roll back and correct drift.
    - reason: Forbidden
      message: "held: Ready says why the values are not published, and stays until they are"
      expression: >-
        variables.isOpen || variables.mayChangeConditions ||
        variables.oldConditions.filter(c, c.type == 'Ready') == variables.newConditions.filter(c, c.type == 'Ready')
---
{{ include "flux-sops.denyingBinding" "flux-sops-gate" }}
{{- end }}

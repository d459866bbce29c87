{{- define "flux-sops.selector" -}}
app.kubernetes.io/name: flux-sops
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "flux-sops.labels" -}}
{{ include "flux-sops.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of a namespaced object. */}}
{{- define "flux-sops.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "flux-sops.labels" . | nindent 2 }}
{{- end }}

{{- define "flux-sops.pairs" -}}
{{- if and .Values.policies.pairing (eq .Values.delivery "flux") }}true{{ end }}
{{- end }}

{{/* CEL: the object has a field, such as "spec.decryption". Ours can be null, which counts as absent. */}}
{{- define "flux-sops.has" -}}
{{- $parent := "dyn(object)" }}
{{- $tests := list }}
{{- range splitList "." . }}
{{- $tests = append $tests (printf "%s.?%s.orValue(null) != null" $parent .) }}
{{- $parent = printf "%s.%s" $parent . }}
{{- end -}}
({{ join " && " $tests }})
{{- end }}

{{/* CEL: a field's value. Takes its path, and what stands for it when it is absent. */}}
{{- define "flux-sops.field" -}}
({{ include "flux-sops.has" (first .) }} ? dyn(object).{{ first . }} : {{ last . }})
{{- end }}

{{/* CEL: the HelmRelease has one of our fields. */}}
{{- define "flux-sops.usesFields" -}}
({{ include "flux-sops.has" "spec.valuesFilesPlain" }} || {{ include "flux-sops.has" "spec.valuesFilesEncrypted" }} || {{ include "flux-sops.has" "spec.valuesReferences" }})
{{- end }}

{{/* CEL: the HelmRelease has our fields in the annotation. */}}
{{- define "flux-sops.hasAnnotation" -}}
object.metadata.?annotations[?'flux-sops/values'].hasValue()
{{- end }}

{{/* CEL: valuesFrom lists our Secret, whole and not optional. */}}
{{- define "flux-sops.hasReference" -}}
has(object.spec.valuesFrom) && object.spec.valuesFrom.exists(v,
  v.kind == 'Secret' && v.name == object.metadata.name + '-decrypted-values' &&
  v.?valuesKey.orValue('') in ['', 'values.yaml'] && v.?targetPath.orValue('') == '' && !v.?optional.orValue(false))
{{- end }}

{{/*
CEL: the request comes from a flux-sops controller, of any shard. Anyone can claim a field manager, so it counts only
for a service account of this namespace, or for someone who could act as one.
*/}}
{{- define "flux-sops.isOurWrite" -}}
(dyn(request.options).?fieldManager.orValue('') == 'flux-sops' && (request.userInfo.username.startsWith('system:serviceaccount:{{ .Release.Namespace }}:') || authorizer.group('').resource('serviceaccounts').subresource('token').namespace('{{ .Release.Namespace }}').check('create').allowed()))
{{- end }}

{{/* Takes the operations and the resource. */}}
{{- define "flux-sops.matchReleases" -}}
resourceRules:
  - apiGroups: [helm.toolkit.fluxcd.io]
    apiVersions: [v2]
    operations: [{{ first . }}]
    resources: [{{ last . }}]
{{- end }}

{{/* Takes the policy's name. */}}
{{- define "flux-sops.denyingBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}

{{/*
For a policy on an object that Flux applies. An expression that cannot be evaluated is answered with 422, at which
`force` deletes the object. The controller and the gate check the same things again, and they fail closed.
*/}}
{{- define "flux-sops.neverInvalid" -}}
failurePolicy: Ignore
{{- end }}

{{/* A match condition. A finalizer must be removable from an object that predates the policy. */}}
{{- define "flux-sops.specChanges" -}}
- name: spec-changes
  expression: >-
    oldObject == null || object.?spec != oldObject.?spec ||
    object.metadata.?annotations[?'flux-sops/values'] != oldObject.metadata.?annotations[?'flux-sops/values']
{{- end }}

{{- $isHelm := eq .Values.delivery "helm" }}
{{- $clusterName := printf "%s-%s" .Release.Namespace .Release.Name }}
{{- $scope := ternary "ClusterRole" "Role" .Values.watchAllNamespaces }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "flux-sops.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
# In each namespace that is watched.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $scope }}
metadata:
  name: {{ $clusterName }}-reconcile
  {{- if eq $scope "Role" }}
  namespace: {{ .Release.Namespace | quote }}
  {{- end }}
rules:
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, list, watch, patch]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases/status]
    verbs: [patch]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [gitrepositories, buckets, ocirepositories, externalartifacts, helmcharts]
    verbs: [get, list, watch]
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if or $isHelm .Values.workloadIdentity.enabled }}
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get{{ if $isHelm }}, impersonate{{ end }}]
  {{- end }}
  {{- if .Values.workloadIdentity.enabled }}
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  {{- end }}
  {{- if $isHelm }}
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [helmcharts, ocirepositories]
    verbs: [create, patch, delete]
  {{- end }}
  {{- if .Values.sopsSecrets.enabled }}
  - apiGroups: [isindir.github.com]
    resources: [sopssecrets]
    verbs: [get, list, watch]
  - apiGroups: [isindir.github.com]
    resources: [sopssecrets/status]
    verbs: [patch]
  {{- end }}
---
# For the checks at start-up and before a clean-up.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-check
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [helmreleases.helm.toolkit.fluxcd.io]
    verbs: [get]
  {{- if not $isHelm }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [flux-sops-gate, flux-sops-binding, flux-sops-reference, flux-sops-crd-guard]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies]
    resourceNames: [flux-sops-add-reference]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $clusterName }}-own
  namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch]
  # To see the versions and flags of Flux's controllers.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  {{- with .Values.sopsVaultConfigMap }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote . }}]
    verbs: [get]
  {{- end }}
{{- $bindings := list (list $scope "reconcile") (list "ClusterRole" "check") (list "Role" "own") }}
{{- range $bindings }}
{{- $name := printf "%s-%s" $clusterName (last .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ first . }}Binding
metadata:
  name: {{ $name }}
  {{- if eq (first .) "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ first . }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $.Release.Name | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}

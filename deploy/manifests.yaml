# Generated from the chart of flux-sops.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "flux-sops"
  namespace: "flux-system"
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: flux-sops
      app.kubernetes.io/instance: "flux-sops"
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
      ports:
        - port: 8080
          protocol: TCP
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "flux-sops"
  namespace: "flux-system"
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.1.0"
---
# In each namespace that is watched.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flux-system-flux-sops-reconcile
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
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
---
# For the checks at start-up and before a clean-up.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flux-system-flux-sops-check
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [helmreleases.helm.toolkit.fluxcd.io]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [flux-sops-gate, flux-sops-reference, flux-sops-crd-guard]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies]
    resourceNames: [flux-sops-add-reference]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flux-system-flux-sops-reconcile
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: flux-system-flux-sops-reconcile
subjects:
  - kind: ServiceAccount
    name: "flux-sops"
    namespace: "flux-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flux-system-flux-sops-check
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: flux-system-flux-sops-check
subjects:
  - kind: ServiceAccount
    name: "flux-sops"
    namespace: "flux-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flux-system-flux-sops-own
  namespace: "flux-system"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch]
  # To see whether helm-controller caches Secrets.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flux-system-flux-sops-own
  namespace: "flux-system"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: flux-system-flux-sops-own
subjects:
  - kind: ServiceAccount
    name: "flux-sops"
    namespace: "flux-system"
---
apiVersion: v1
kind: Service
metadata:
  name: "flux-sops"
  namespace: "flux-system"
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
  ports:
    - name: http-prom
      port: 8080
      targetPort: http-prom
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "flux-sops"
  namespace: "flux-system"
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: flux-sops
      app.kubernetes.io/instance: "flux-sops"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: flux-sops
        app.kubernetes.io/name: flux-sops
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: "flux-sops"
      # Longer than --graceful-shutdown-timeout, so that a running helm can finish.
      terminationGracePeriodSeconds: 630
      securityContext:
        fsGroup: 65534
        runAsGroup: 65534
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: "flux-sops:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --enable-leader-election
            - --metrics-addr=:8080
            - --health-addr=:9440
            - "--concurrent=4"
            - "--delivery=flux"
            - "--events-addr=http://notification-controller.$(RUNTIME_NAMESPACE).svc.cluster.local./"
            - "--log-level=info"
            - "--watch-all-namespaces=true"
          env:
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: http-prom
              containerPort: 8080
            - name: healthz
              containerPort: 9440
          livenessProbe:
            httpGet:
              path: /healthz
              port: healthz
          readinessProbe:
            httpGet:
              path: /readyz
              port: healthz
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
      priorityClassName:
        system-cluster-critical
---
# Adds that entry, so that users need not.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: flux-sops-add-reference
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    objectSelector:
      matchExpressions:
      - key: flux-sops/delivery
        operator: NotIn
        values:
        - helm
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        operations: [CREATE, UPDATE]
        resources: [helmreleases]
  matchConditions:
    - name: ours
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null))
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
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: flux-sops-add-reference
spec:
  policyName: flux-sops-add-reference
---
# Applying Flux's stock CRD would strip our fields from every HelmRelease.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-crd-guard
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [customresourcedefinitions]
        resourceNames: [helmreleases.helm.toolkit.fluxcd.io]
  variables:
    - name: specFields
      expression: "['valuesFilesEncrypted', 'valuesFilesSourceRef', 'decryption', 'valuesReferences', 'valuesBinding']"
    # The names of the versions that have all our fields.
    - name: after
      expression: >-
        dyn(object).spec.versions.filter(v,
          v.?schema.?openAPIV3Schema.?properties.?status.?properties.?encryptedValues.hasValue() &&
          variables.specFields.all(field, field in v.?schema.?openAPIV3Schema.?properties.?spec.?properties.orValue({}))
        ).map(v, v.name)
    - name: before
      expression: >-
        dyn(oldObject).spec.versions.filter(v,
          v.?schema.?openAPIV3Schema.?properties.?status.?properties.?encryptedValues.hasValue() &&
          variables.specFields.all(field, field in v.?schema.?openAPIV3Schema.?properties.?spec.?properties.orValue({}))
        ).map(v, v.name)
  validations:
    - reason: Forbidden
      message: >-
        this update drops the fields of flux-sops from the HelmRelease CRD; add the output of
        `flux-sops crd patch -o kustomize --require-reference` to the
        kustomization in flux-system
      # A Flux upgrade may drop a beta version altogether.
      expression: >-
        variables.before.all(name, name in variables.after ||
          (name != 'v2' && !dyn(object).spec.versions.exists(v, v.name == name && v.served)))
---
# The constraints on our fields. In the CRD they would be answered with 422, at which Flux's `force` deletes the object.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-fields-flux-system-flux-sops
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        operations: [CREATE, UPDATE]
        resources: [helmreleases]
  matchConditions:
    - name: ours
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null)) ||
        (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null)
    - name: spec-changes
      expression: "oldObject == null || object.?spec != oldObject.?spec"
  validations:
    - reason: Forbidden
      message: "spec.valuesFilesEncrypted needs spec.decryption, with provider: sops and a secretRef"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null)
    - reason: Forbidden
      message: "spec.decryption.provider: Unsupported value, or none; it must be sops"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null) ||
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null && dyn(object).spec.decryption.?provider.orValue(null) != null) ? dyn(object).spec.decryption.provider : '') == 'sops'
    - reason: Forbidden
      message: >-
        spec.valuesFilesSourceRef.kind: Unsupported value, or none; it must be GitRepository, OCIRepository, Bucket or
        ExternalArtifact
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null) ||
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null && dyn(object).spec.valuesFilesSourceRef.?kind.orValue(null) != null) ? dyn(object).spec.valuesFilesSourceRef.kind : '') in
        ['GitRepository', 'OCIRepository', 'Bucket', 'ExternalArtifact']
    - reason: Forbidden
      message: "spec.valuesFilesEncrypted must list at least 1 file, and at most 64"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) ? dyn(object).spec.valuesFilesEncrypted : [])) >= 1 && size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) ? dyn(object).spec.valuesFilesEncrypted : [])) <= 64)
    - reason: Forbidden
      message: "each path in spec.valuesFilesEncrypted must have at least 1 character, and at most 1024"
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) ? dyn(object).spec.valuesFilesEncrypted : []).all(path, dyn(path) != null && size(path) >= 1 && size(path) <= 1024)
    - reason: Forbidden
      message: >-
        each path in spec.valuesFilesEncrypted must be a file's relative path, free of '..'; for a file outside the chart, set
        valuesFilesSourceRef
      expression: >-
        size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) ? dyn(object).spec.valuesFilesEncrypted : [])) > 64 ||
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) ? dyn(object).spec.valuesFilesEncrypted : []).all(path, dyn(path) == null || size(path) > 1024 || !path.matches('^/|(^|/)[.][.](/|$)|^[./ ]+$'))
    - reason: Forbidden
      message: "spec.valuesReferences.files must list at least 1 file, and at most 64"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null) || (size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?files.orValue(null) != null) ? dyn(object).spec.valuesReferences.files : [])) >= 1 && size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?files.orValue(null) != null) ? dyn(object).spec.valuesReferences.files : [])) <= 64)
    - reason: Forbidden
      message: "each path in spec.valuesReferences.files must have at least 1 character, and at most 1024"
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?files.orValue(null) != null) ? dyn(object).spec.valuesReferences.files : []).all(path, dyn(path) != null && size(path) >= 1 && size(path) <= 1024)
    - reason: Forbidden
      message: >-
        each path in spec.valuesReferences.files must be a file's relative path, free of '..'; for a file outside the chart, set
        valuesFilesSourceRef
      expression: >-
        size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?files.orValue(null) != null) ? dyn(object).spec.valuesReferences.files : [])) > 64 ||
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?files.orValue(null) != null) ? dyn(object).spec.valuesReferences.files : []).all(path, dyn(path) == null || size(path) > 1024 || !path.matches('^/|(^|/)[.][.](/|$)|^[./ ]+$'))
    - reason: Forbidden
      message: "spec.decryption.secretRef.name must have at least 1 character, and at most 253"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null && dyn(object).spec.decryption.?secretRef.orValue(null) != null) || (((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null && dyn(object).spec.decryption.?secretRef.orValue(null) != null && dyn(object).spec.decryption.secretRef.?name.orValue(null) != null) ? dyn(object).spec.decryption.secretRef.name : '') != '' && size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null && dyn(object).spec.decryption.?secretRef.orValue(null) != null && dyn(object).spec.decryption.secretRef.?name.orValue(null) != null) ? dyn(object).spec.decryption.secretRef.name : '')) <= 253)
    - reason: Forbidden
      message: "spec.decryption.serviceAccountName must have at least 1 character, and at most 253"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null && dyn(object).spec.decryption.?serviceAccountName.orValue(null) != null) || (((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null && dyn(object).spec.decryption.?serviceAccountName.orValue(null) != null) ? dyn(object).spec.decryption.serviceAccountName : '') != '' && size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null && dyn(object).spec.decryption.?serviceAccountName.orValue(null) != null) ? dyn(object).spec.decryption.serviceAccountName : '')) <= 253)
    - reason: Forbidden
      message: "spec.valuesFilesSourceRef.name must have at least 1 character, and at most 253"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null) || (((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null && dyn(object).spec.valuesFilesSourceRef.?name.orValue(null) != null) ? dyn(object).spec.valuesFilesSourceRef.name : '') != '' && size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null && dyn(object).spec.valuesFilesSourceRef.?name.orValue(null) != null) ? dyn(object).spec.valuesFilesSourceRef.name : '')) <= 253)
    - reason: Forbidden
      message: "spec.valuesFilesSourceRef.namespace must have at least 1 character, and at most 63"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null && dyn(object).spec.valuesFilesSourceRef.?namespace.orValue(null) != null) || (((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null && dyn(object).spec.valuesFilesSourceRef.?namespace.orValue(null) != null) ? dyn(object).spec.valuesFilesSourceRef.namespace : '') != '' && size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null && dyn(object).spec.valuesFilesSourceRef.?namespace.orValue(null) != null) ? dyn(object).spec.valuesFilesSourceRef.namespace : '')) <= 63)
    - reason: Forbidden
      message: "spec.valuesReferences.secretRef.name must have at least 1 character, and at most 253"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null) || (((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?secretRef.orValue(null) != null && dyn(object).spec.valuesReferences.secretRef.?name.orValue(null) != null) ? dyn(object).spec.valuesReferences.secretRef.name : '') != '' && size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?secretRef.orValue(null) != null && dyn(object).spec.valuesReferences.secretRef.?name.orValue(null) != null) ? dyn(object).spec.valuesReferences.secretRef.name : '')) <= 253)
    - reason: Forbidden
      message: "spec.valuesReferences.serviceAccountName must have at least 1 character, and at most 253"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?serviceAccountName.orValue(null) != null) || (((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?serviceAccountName.orValue(null) != null) ? dyn(object).spec.valuesReferences.serviceAccountName : '') != '' && size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?serviceAccountName.orValue(null) != null) ? dyn(object).spec.valuesReferences.serviceAccountName : '')) <= 253)
    - reason: Forbidden
      message: "spec.upgrade.preserveValues would bring old secrets back; remove it"
      expression: >-
        !((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null)) || !((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?upgrade.orValue(null) != null && dyn(object).spec.upgrade.?preserveValues.orValue(null) != null) ? dyn(object).spec.upgrade.preserveValues : false)
    - reason: Forbidden
      message: "the name must leave room for -decrypted-values: 236 characters at most"
      expression: >-
        !((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null)) || size(object.metadata.name) <= 236
---
# helm-controller writes to the status before each step that it takes, and gives up if it cannot. This admits its
# writes only while the published values belong to the spec and the chart.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-gate
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions:
      - key: flux-sops/delivery
        operator: NotIn
        values:
        - helm
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        operations: [UPDATE]
        resources: [helmreleases/status]
  matchConditions:
    - name: ours
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null)) || object.?spec.?valuesBinding.hasValue()
    - name: not-deleted
      expression: "!has(object.metadata.deletionTimestamp)"
  variables:
    - name: binding
      expression: "dyn(object.spec).?valuesBinding.orValue({})"
    - name: isOverridden
      expression: >-
        true && has(variables.binding.token) &&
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
    - name: newReady
      expression: "(dyn(object).?status.?conditions.orValue([]).filter(c, c.type == 'Ready') + [{}])[0]"
    - name: newReconciling
      expression: "(dyn(object).?status.?conditions.orValue([]).filter(c, c.type == 'Reconciling') + [{}])[0]"
    - name: newStalled
      expression: "(dyn(object).?status.?conditions.orValue([]).filter(c, c.type == 'Stalled') + [{}])[0]"
    - name: newValuesDecrypted
      expression: "(dyn(object).?status.?conditions.orValue([]).filter(c, c.type == 'ValuesDecrypted') + [{}])[0]"
    - name: newResults
      expression: >-
        ['Released', 'TestSuccess', 'Remediated'].map(t,
          dyn(object).?status.?conditions.orValue([]).filter(c, c.type == t).map(c, c.status + c.message))
    - name: oldReady
      expression: "(dyn(oldObject).?status.?conditions.orValue([]).filter(c, c.type == 'Ready') + [{}])[0]"
    - name: oldReconciling
      expression: "(dyn(oldObject).?status.?conditions.orValue([]).filter(c, c.type == 'Reconciling') + [{}])[0]"
    - name: oldStalled
      expression: "(dyn(oldObject).?status.?conditions.orValue([]).filter(c, c.type == 'Stalled') + [{}])[0]"
    - name: oldValuesDecrypted
      expression: "(dyn(oldObject).?status.?conditions.orValue([]).filter(c, c.type == 'ValuesDecrypted') + [{}])[0]"
    - name: oldResults
      expression: >-
        ['Released', 'TestSuccess', 'Remediated'].map(t,
          dyn(oldObject).?status.?conditions.orValue([]).filter(c, c.type == t).map(c, c.status + c.message))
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
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null) ? '' : object.spec.valuesFilesSourceRef.kind + '/' +
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null && dyn(object).spec.valuesFilesSourceRef.?namespace.orValue(null) != null) ? dyn(object).spec.valuesFilesSourceRef.namespace : '') + '/' + object.spec.valuesFilesSourceRef.name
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
        variables.binding.?files.orValue([]) == ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) ? dyn(object).spec.valuesFilesEncrypted : []) &&
        variables.binding.?referenceFiles.orValue([]) == ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?files.orValue(null) != null) ? dyn(object).spec.valuesReferences.files : []) &&
        variables.binding.?referenceSecret.orValue('') == ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null && dyn(object).spec.valuesReferences.?secretRef.orValue(null) != null && dyn(object).spec.valuesReferences.secretRef.?name.orValue(null) != null) ? dyn(object).spec.valuesReferences.secretRef.name : '')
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
        has(object.spec.valuesFrom) && object.spec.valuesFrom.exists(v,
          v.kind == 'Secret' && v.name == object.metadata.name + '-decrypted-values' &&
          v.?valuesKey.orValue('') in ['', 'values.yaml'] && v.?targetPath.orValue('') == '' && !v.?optional.orValue(false))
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
# Rejects a HelmRelease whose valuesFrom would not give helm-controller the decrypted values.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-reference
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchExpressions:
      - key: flux-sops/delivery
        operator: NotIn
        values:
        - helm
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        operations: [CREATE, UPDATE]
        resources: [helmreleases]
  matchConditions:
    - name: ours
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null))
    - name: spec-changes
      expression: "oldObject == null || object.?spec != oldObject.?spec"
  validations:
    - reason: Forbidden
      expression: >-
        has(object.spec.valuesFrom) && object.spec.valuesFrom.exists(v,
          v.kind == 'Secret' && v.name == object.metadata.name + '-decrypted-values' &&
          v.?valuesKey.orValue('') in ['', 'values.yaml'] && v.?targetPath.orValue('') == '' && !v.?optional.orValue(false))
      messageExpression: >-
        'spec.valuesFrom must list the decrypted values; add: valuesFrom: [{kind: Secret, name: ' +
        object.metadata.name + '-decrypted-values}]'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: flux-sops-crd-guard
spec:
  policyName: flux-sops-crd-guard
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: flux-sops-fields-flux-system-flux-sops
spec:
  policyName: flux-sops-fields-flux-system-flux-sops
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: flux-sops-gate
spec:
  policyName: flux-sops-gate
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: flux-sops-reference
spec:
  policyName: flux-sops-reference
  validationActions: [Deny]

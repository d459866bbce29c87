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
    app.kubernetes.io/version: "0.2.0"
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
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "flux-sops"
  namespace: "flux-system"
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: flux-sops
      app.kubernetes.io/instance: "flux-sops"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "flux-sops"
  namespace: "flux-system"
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.2.0"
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
    resources: [configmaps]
    verbs: [get, list, watch]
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
    resourceNames: [flux-sops-gate, flux-sops-binding, flux-sops-reference, flux-sops-crd-guard]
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
  # To see the versions and flags of Flux's controllers.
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
    app.kubernetes.io/version: "0.2.0"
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
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: flux-sops
      app.kubernetes.io/instance: "flux-sops"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: flux-sops
        app.kubernetes.io/name: flux-sops
        app.kubernetes.io/version: 0.2.0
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
        # As in Flux's Deployments, so that a patch on all of them finds it.
        - name: manager
          image: "flux-sops:0.2.0"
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
          # A starved node answers late, and a restart would only add to its load.
          startupProbe:
            httpGet:
              path: /healthz
              port: healthz
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          livenessProbe:
            httpGet:
              path: /healthz
              port: healthz
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: healthz
            timeoutSeconds: 10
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
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    objectSelector: {}
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        operations: [CREATE, UPDATE]
        resources: [helmreleases]
  matchConditions:
    - name: ours
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null))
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
# Only the controller writes the annotations that open the gate. Anyone may remove them, which closes it. On a new
# object they mean nothing, since they name the UID of another.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-binding
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        operations: [UPDATE]
        resources: [helmreleases]
  variables:
    - name: written
      expression: >-
        ['bound-spec', 'bound-values', 'bound-chart', 'token', 'record'].map(name, 'flux-sops/' + name).filter(name,
          object.metadata.?annotations[?name].hasValue() &&
          object.metadata.?annotations[?name] != oldObject.metadata.?annotations[?name])
  validations:
    - reason: Forbidden
      expression: >-
        size(variables.written) == 0 || (dyn(request.options).?fieldManager.orValue('') == 'flux-sops' && (request.userInfo.username.startsWith('system:serviceaccount:flux-system:') || authorizer.group('').resource('serviceaccounts').subresource('token').namespace('flux-system').check('create').allowed()))
      messageExpression: >-
        'only the flux-sops controller writes the annotation ' + variables.written[0] + '; remove it from your manifest'
---
# Applying Flux's stock CRD would strip our fields from every HelmRelease.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-crd-guard
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.2.0"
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
      expression: "['valuesFilesPlain', 'valuesFilesEncrypted', 'valuesFilesSourceRef', 'decryption', 'valuesReferences']"
    # For each version, its name and then those of our fields that it has.
    - name: after
      expression: >-
        dyn(object).spec.versions.map(v, [string(v.name)] +
          (v.?schema.?openAPIV3Schema.?properties.?status.?properties.?encryptedValues.hasValue() ? ['encryptedValues'] : []) +
          variables.specFields.filter(field, field in v.?schema.?openAPIV3Schema.?properties.?spec.?properties.orValue({})))
    - name: before
      expression: >-
        dyn(oldObject).spec.versions.map(v, [string(v.name)] +
          (v.?schema.?openAPIV3Schema.?properties.?status.?properties.?encryptedValues.hasValue() ? ['encryptedValues'] : []) +
          variables.specFields.filter(field, field in v.?schema.?openAPIV3Schema.?properties.?spec.?properties.orValue({})))
  validations:
    - reason: Forbidden
      message: >-
        this update drops the fields of flux-sops from the HelmRelease CRD; add the output of
        `flux-sops crd patch -o kustomize --require-reference` to the
        kustomization in flux-system, or to leave flux-sops, delete the ValidatingAdmissionPolicyBinding flux-sops-crd-guard
      # A Flux upgrade may drop a beta version altogether.
      expression: >-
        variables.before.all(old, size(old) == 1 || variables.after.exists(kept, old.all(name, name in kept)) ||
          (old[0] != 'v2' && !dyn(object).spec.versions.exists(v, v.name == old[0] && v.served)))
---
# The constraints on our fields. In the CRD they would be answered with 422, at which Flux's `force` deletes the object.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-fields-flux-system-flux-sops
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.2.0"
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
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null)) ||
        (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?decryption.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesSourceRef.orValue(null) != null)
    - name: spec-changes
      expression: >-
        oldObject == null || object.?spec != oldObject.?spec ||
        object.metadata.?annotations[?'flux-sops/values'] != oldObject.metadata.?annotations[?'flux-sops/values']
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
      message: "spec.valuesFilesPlain must list at least 1 file, and at most 64"
      expression: >-
        !(dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) || (size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) ? dyn(object).spec.valuesFilesPlain : [])) >= 1 && size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) ? dyn(object).spec.valuesFilesPlain : [])) <= 64)
    - reason: Forbidden
      message: "each path in spec.valuesFilesPlain must have at least 1 character, and at most 1024"
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) ? dyn(object).spec.valuesFilesPlain : []).all(path, dyn(path) != null && size(path) >= 1 && size(path) <= 1024)
    - reason: Forbidden
      message: >-
        each path in spec.valuesFilesPlain must be a file's relative path, free of '..'; for a file outside the chart, set
        valuesFilesSourceRef
      expression: >-
        size(((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) ? dyn(object).spec.valuesFilesPlain : [])) > 64 ||
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) ? dyn(object).spec.valuesFilesPlain : []).all(path, dyn(path) == null || size(path) > 1024 || !path.matches('^/|(^|/)[.][.](/|$)|^[./ ]+$'))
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
        !((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null)) || !((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?upgrade.orValue(null) != null && dyn(object).spec.upgrade.?preserveValues.orValue(null) != null) ? dyn(object).spec.upgrade.preserveValues : false)
    - reason: Forbidden
      message: "the name must leave room for -decrypted-values: 236 characters at most"
      expression: >-
        !((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null)) || size(object.metadata.name) <= 236
---
# helm-controller writes to the status before each step that it takes, and gives up if it cannot. This admits its
# writes only while the published values belong to the spec and the chart. It looks for no words in any message.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-gate
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        operations: [UPDATE]
        resources: [helmreleases/status]
  matchConditions:
    # Our condition outlasts the loss of our fields, until the controller has let the release go.
    - name: ours
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null)) || object.metadata.?annotations[?'flux-sops/values'].hasValue() ||
        dyn(oldObject).?status.?conditions.orValue([]).exists(c, c.type == 'ValuesDecrypted')
    - name: not-deleted
      expression: "!has(object.metadata.deletionTimestamp)"
    - name: not-our-write
      expression: >-
        !(dyn(request.options).?fieldManager.orValue('') == 'flux-sops' && (request.userInfo.username.startsWith('system:serviceaccount:flux-system:') || authorizer.group('').resource('serviceaccounts').subresource('token').namespace('flux-system').check('create').allowed()))
  variables:
    - name: annotations
      expression: "dyn(object).metadata.?annotations.orValue({})"
    - name: isOverridden
      expression: >-
        true && 'flux-sops/token' in variables.annotations &&
        variables.annotations[?'flux-sops/use-last-values'] == variables.annotations[?'flux-sops/token']
    - name: isSpecBound
      expression: >-
        variables.annotations[?'flux-sops/bound-spec'].orValue('') ==
        dyn(object).metadata.uid + '/' + string(dyn(object).metadata.generation) &&
        variables.annotations[?'flux-sops/bound-values'] == variables.annotations[?'flux-sops/values']
    - name: isOpen
      expression: "variables.isSpecBound && 'flux-sops/bound-chart' in variables.annotations"
    - name: new
      expression: "dyn(object).?status.orValue({})"
    - name: newConditions
      expression: "variables.new.?conditions.orValue([])"
    - name: old
      expression: "dyn(oldObject).?status.orValue({})"
    - name: oldConditions
      expression: "variables.old.?conditions.orValue([])"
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
        has(object.spec.valuesFrom) && object.spec.valuesFrom.exists(v,
          v.kind == 'Secret' && v.name == object.metadata.name + '-decrypted-values' &&
          v.?valuesKey.orValue('') in ['', 'values.yaml'] && v.?targetPath.orValue('') == '' && !v.?optional.orValue(false))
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
# Rejects a HelmRelease whose valuesFrom would not give helm-controller the decrypted values.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flux-sops-reference
  labels:
    app.kubernetes.io/name: flux-sops
    app.kubernetes.io/instance: "flux-sops"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector: {}
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        operations: [CREATE, UPDATE]
        resources: [helmreleases]
  matchConditions:
    - name: ours
      expression: >-
        ((dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesPlain.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesFilesEncrypted.orValue(null) != null) || (dyn(object).?spec.orValue(null) != null && dyn(object).spec.?valuesReferences.orValue(null) != null)) || object.metadata.?annotations[?'flux-sops/values'].hasValue()
    - name: spec-changes
      expression: >-
        oldObject == null || object.?spec != oldObject.?spec ||
        object.metadata.?annotations[?'flux-sops/values'] != oldObject.metadata.?annotations[?'flux-sops/values']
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
  name: flux-sops-binding
spec:
  policyName: flux-sops-binding
  validationActions: [Deny]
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

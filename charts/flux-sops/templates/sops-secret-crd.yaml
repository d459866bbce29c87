{{- if and .Values.sopsSecrets.enabled .Values.sopsSecrets.installCRD }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sopssecrets.isindir.github.com
  annotations:
    # Deleting the CRD would delete every SopsSecret, and with them their Secrets.
    helm.sh/resource-policy: keep
spec:
  group: isindir.github.com
  scope: Namespaced
  names:
    kind: SopsSecret
    listKind: SopsSecretList
    plural: sopssecrets
    singular: sopssecret
    shortNames: [sops]
  versions:
    - name: v1alpha3
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.message}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                suspend: {type: boolean}
                enforceOwnership: {type: boolean}
                secretTemplates:
                  type: array
                  nullable: true
                  items:
                    type: object
                    nullable: true
                    properties:
                      name: {type: string, nullable: true}
                      type: {type: string, nullable: true}
                      {{- range list "labels" "annotations" "data" "stringData" }}
                      {{ . }}: {type: object, nullable: true, additionalProperties: {type: string, nullable: true}}
                      {{- end }}
            sops:
              description: The metadata that sops writes, kept whole.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              # As in Flux's kinds: a new object counts as in progress until it has been looked at.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer, format: int64}
                message: {type: string}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
    # The API server refuses to drop a version that sops-secrets-operator's CRD has ever stored.
    {{- range list "v1alpha2" "v1alpha1" }}
    - name: {{ . }}
      served: false
      storage: false
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    {{- end }}
{{- end }}

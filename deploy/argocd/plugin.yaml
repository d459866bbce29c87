# For Applications that name the plugin. With a `discover` block, Argo CD would refuse those that it does not match.
apiVersion: argoproj.io/v1alpha1
kind: ConfigManagementPlugin
metadata:
  name: flux-sops
spec:
  generate:
    # Add --allow-endpoint=URL here for a key service that the sidecar's environment does not name.
    command: [flux-sops, argocd, generate]
  parameters:
    static:
      - name: valuesFiles
        title: Plain values files
        collectionType: array
      - name: valuesFilesEncrypted
        title: SOPS-encrypted values files
        collectionType: array
      - name: valuesReferences
        title: Values files with <path:...> placeholders
        collectionType: array
      - name: releaseName
        title: The Helm release's name, if not the Application's
      - name: chartRepository
        title: The Helm repository or registry of a published chart
      - name: chartName
        title: That chart's name
      - name: chartVersion
        title: That chart's version, or a range
      - name: recurse
        title: Whether the subfolders of a plain folder are deployed, "true" or "false"

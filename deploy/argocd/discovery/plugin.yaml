# For Applications that name no plugin.
apiVersion: argoproj.io/v1alpha1
kind: ConfigManagementPlugin
metadata:
  name: flux-sops-discovery
spec:
  discover:
    find:
      command: [flux-sops, argocd, discover]
  generate:
    # Add --allow-endpoint=URL here for a key service that the sidecar's environment does not name.
    command: [flux-sops, argocd, generate]

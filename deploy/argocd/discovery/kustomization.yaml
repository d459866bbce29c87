# Adds discovery, for Applications that argocd-vault-plugin found by their placeholders.
# While this sidecar is down, Argo CD deploys their placeholders as text, so name the plugin in each
# Application, and then remove this component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: flux-sops-discovery-plugin
    files: [plugin.yaml]
patches:
  - path: sidecar.yaml

# Adds the plugin to an Argo CD installation. Set the image `flux-sops` in the kustomization that uses this.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: flux-sops-plugin
    files: [plugin.yaml]
patches:
  - path: sidecar.yaml

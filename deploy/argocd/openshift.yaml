# The same sidecar for OpenShift GitOps, as a patch to its ArgoCD resource. OpenShift chooses the user.
apiVersion: argoproj.io/v1beta1
kind: ArgoCD
metadata:
  name: openshift-gitops
spec:
  repo:
    sidecarContainers:
      - name: flux-sops
        image: registry.example.com/flux-sops:0.2.0
        command: [/var/run/argocd/argocd-cmp-server]
        envFrom:
          # SOPS_AGE_KEY, and the AVP_* and VAULT_* settings.
          - secretRef: {name: flux-sops}
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
          - {name: var-files, mountPath: /var/run/argocd}
          - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
          - {name: flux-sops-plugin, mountPath: /home/argocd/cmp-server/config/plugin.yaml, subPath: plugin.yaml}
          - {name: flux-sops-tmp, mountPath: /tmp}
          - {name: flux-sops-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
    volumes:
      - name: flux-sops-plugin
        configMap: {name: flux-sops-plugin}
      - name: flux-sops-tmp
        emptyDir: {}
      # For Vault's Kubernetes login: the repo-server's pod mounts no token.
      - name: flux-sops-token
        projected:
          sources:
            - serviceAccountToken: {path: token, expirationSeconds: 3600}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      containers:
        - name: flux-sops
          image: flux-sops
          command: [/var/run/argocd/argocd-cmp-server]
          envFrom:
            # SOPS_AGE_KEY, and the AVP_* and VAULT_* settings.
            - secretRef: {name: flux-sops}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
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

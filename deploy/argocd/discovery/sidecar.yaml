# Argo CD runs one plugin in a container, and a cmp-server empties its /tmp when it starts.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      containers:
        - name: flux-sops-discovery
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
            - {name: flux-sops-discovery-plugin, mountPath: /home/argocd/cmp-server/config/plugin.yaml, subPath: plugin.yaml}
            - {name: flux-sops-discovery-tmp, mountPath: /tmp}
            - {name: flux-sops-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: flux-sops-discovery-plugin
          configMap: {name: flux-sops-discovery-plugin}
        - name: flux-sops-discovery-tmp
          emptyDir: {}
        # For Vault's Kubernetes login: the repo-server's pod mounts no token.
        - name: flux-sops-token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3600}

apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "flux-sops.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "flux-sops.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "flux-sops.labels" . | fromYaml) .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # Longer than --graceful-shutdown-timeout, so that a running helm can finish.
      terminationGracePeriodSeconds: 630
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        # As in Flux's Deployments, so that a patch on all of them finds it.
        - name: manager
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --enable-leader-election
            - --metrics-addr=:8080
            - --health-addr=:9440
            {{- /* A false, zero or empty value gives no flag. Pass one that defaults to true through toString. */}}
            {{- $flags := dict
              "delivery" .Values.delivery
              "concurrent" (int .Values.concurrent)
              "helm-memory-limit" (ternary (int .Values.helmMemoryLimit) 0 (eq .Values.delivery "helm"))
              "log-level" .Values.logLevel
              "watch-all-namespaces" (toString .Values.watchAllNamespaces)
              "watch-label-selector" .Values.watchLabelSelector
              "no-cross-namespace-refs" .Values.noCrossNamespaceRefs
              "default-service-account" .Values.defaultServiceAccount
              "default-decryption-service-account" .Values.defaultDecryptionServiceAccount
              "events-addr" .Values.eventsAddr
              "allow-ambient-credentials" .Values.allowAmbientCredentials
              "sops-age-secret" .Values.sopsAgeSecret
              "sops-vault-configmap" .Values.sopsVaultConfigMap
              "enable-sops-secrets" .Values.sopsSecrets.enabled
              "default-enforce-ownership" .Values.sopsSecrets.defaultEnforceOwnership }}
            {{- range $name, $value := $flags }}
            {{- if $value }}
            - {{ printf "--%s=%v" $name $value | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.allowEndpoints }}
            - {{ printf "--allow-endpoint=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - name: tmp
              mountPath: /tmp
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}

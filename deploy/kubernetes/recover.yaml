# Clears the backlog through the Deployment of catchup.yaml, and starts the application again where that ended.
# A pod that dies is replaced, and the new one goes on from where it stood.
apiVersion: batch/v1
kind: Job
metadata:
  name: spillway-recover
spec:
  backoffLimit: 10
  podFailurePolicy:
    rules:
      # Wrong usage, or a person must act: another try would not help.
      - action: FailJob
        onExitCodes: {containerName: spillway, operator: In, values: [2, 3]}
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels: {app.kubernetes.io/name: spillway, app.kubernetes.io/component: recover}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      restartPolicy: Never
      serviceAccountName: spillway-scaler
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: spillway
          image: registry.example.com/spillway:latest
          args:
            - recover
            - --yes
            - --catchup-start-command=kubectl scale "$CATCHUP" --replicas="$SPILLWAY_CATCHUP_PARTITIONS"
            - --stop-command=kubectl scale "$APPLICATION" --replicas=0
            - --catchup-stop-command=kubectl scale "$CATCHUP" --replicas=0
            - --start-command=kubectl scale "$APPLICATION" --replicas="$REPLICAS"
            - --catchup-start-timeout=15m
            - --stop-timeout=10m
            - --metrics=:9464
            - --log-format=json
          envFrom:
            - configMapRef: {name: spillway}
            - secretRef: {name: spillway}
          ports:
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 384Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

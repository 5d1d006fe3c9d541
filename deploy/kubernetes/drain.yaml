# Four drains share the partitions through the store. Once all is staged, they stop the application and
# claim. They leave it stopped, since it would see new records before those that wait for a replay.
apiVersion: batch/v1
kind: Job
metadata:
  name: spillway-drain
spec:
  parallelism: 4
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
      labels: {app.kubernetes.io/name: spillway, app.kubernetes.io/component: drain}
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
            - drain
            - --stop-command=kubectl scale "$APPLICATION" --replicas=0
            - --wait=10m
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

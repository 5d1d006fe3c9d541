# One watcher tells about each group, and the other takes over if that one stops. They need a store that both reach.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spillway-watch
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: spillway, app.kubernetes.io/component: watch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spillway, app.kubernetes.io/component: watch}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      restartPolicy: Always
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: spillway
          image: registry.example.com/spillway:latest
          # Without --group it would watch only the group of settings.yaml.
          args: [watch, --group, "*", --except, "console-consumer-*", --protect-at, 60%, --metrics, ":9464", --log-format, json, --json]
          envFrom:
            - configMapRef: {name: spillway}
            - secretRef: {name: spillway}
          ports:
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 384Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          # Not /readyz: its metrics are of use while the store is away.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}

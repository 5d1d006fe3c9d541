# Relays share the partitions, so a rolling update needs no pause.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spillway-relay
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: spillway, app.kubernetes.io/component: relay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spillway, app.kubernetes.io/component: relay}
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
          args: [relay, --metrics, ":9464", --log-format, json]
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
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5

# The catch-up consumers: a copy of your application's Deployment, which recover.yaml scales up and down.
# Put your own pod template here, and keep what the comments mark.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-catchup
spec:
  # None may start before recover has made their topic, and given their group its offsets.
  replicas: 0
  # Not the application's labels, or its Service would send requests here.
  selector:
    matchLabels: {app.kubernetes.io/name: orders-catchup}
  template:
    metadata:
      labels: {app.kubernetes.io/name: orders-catchup}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: orders
          image: registry.example.com/orders:latest
          # The group and the topic, under the names by which your application reads them. These are for Spring,
          # with @KafkaListener(topics = "${orders.topic}"). Turn off its other listeners and scheduled jobs too.
          env:
            - {name: SPRING_KAFKA_CONSUMER_GROUP_ID, value: order-service-catchup}
            - {name: ORDERS_TOPIC, value: orders-catchup}
            - {name: SPRING_KAFKA_LISTENER_IMMEDIATESTOP, value: "true"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

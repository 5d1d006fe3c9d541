# The password is in a Secret of the same name:
#   kubectl create secret generic spillway --from-file=PGPASSWORD=<(tr -d '\r\n' <password)
# For notices, the hook's URL goes into that Secret too, and never into this ConfigMap. So does PagerDuty's key. Add:
#   --from-file=SPILLWAY_NOTIFY=hook.url --from-file=SPILLWAY_PAGERDUTY_KEY=pagerduty.key
apiVersion: v1
kind: ConfigMap
metadata:
  name: spillway
data:
  SPILLWAY_BROKER: kafka:9092
  SPILLWAY_GROUP: order-service
  SPILLWAY_STORE: postgres://spillway@postgres/spillway
  # For a large backlog, set SPILLWAY_PACK to "true", or SPILLWAY_PACK_TO to s3://BUCKET/PREFIX.
  SPILLWAY_REPLAY_TO: http://inventory/orders
  SPILLWAY_RELAY_TO: http://inventory/orders
  # What the Jobs stop, and to how many replicas recover and a hand-back start it again. scaler.yaml names it too.
  APPLICATION: deployment/orders
  REPLICAS: "8"
  # The Deployment of catchup.yaml, which gets a replica for each partition. scaler.yaml names it too.
  CATCHUP: deployment/orders-catchup
  SPILLWAY_RECOVER_CATCHUP_PARTITIONS: "64"

# Lets the Jobs scale the application and its catch-up consumers, and do nothing else.
# Their names here must be the APPLICATION and CATCHUP of settings.yaml, and the Jobs must be in their namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spillway-scaler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spillway-scaler
rules:
  # kubectl scale reads the Deployment first.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [orders, orders-catchup], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [orders, orders-catchup], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spillway-scaler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spillway-scaler}
subjects:
  - {kind: ServiceAccount, name: spillway-scaler}

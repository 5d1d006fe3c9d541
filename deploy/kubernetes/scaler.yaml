# Lets the drain and hand-back Jobs scale one Deployment, and do nothing else.
# Its name here must be the APPLICATION of settings.yaml, and the Jobs must be in its namespace.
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
  - {apiGroups: [apps], resources: [deployments], resourceNames: [orders], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [orders], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spillway-scaler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spillway-scaler}
subjects:
  - {kind: ServiceAccount, name: spillway-scaler}

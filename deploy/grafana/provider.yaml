apiVersion: 1
providers:
  - name: Spillway
    type: file
    options:
      path: /var/lib/spillway

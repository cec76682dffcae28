apiVersion: example.com/v1
kind: Broadcast
metadata: {name: season}
spec: {configMap: winter}

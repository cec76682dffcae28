apiVersion: example.com/v1
kind: WorkerPool
metadata: {name: a}
spec: {image: "worker:1", size: 3}

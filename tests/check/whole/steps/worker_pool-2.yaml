apiVersion: example.com/v1
kind: WorkerPool
metadata: {name: a}
spec: {image: "worker:2", size: 2}

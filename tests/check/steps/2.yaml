apiVersion: check.example.com/v1
kind: App
metadata: {name: shop}
spec: {release: 2, settings: {colour: blue, shape: round, mood: calm}}

apiVersion: example.com/v1
kind: DNSRecord
metadata: {name: a}
spec: {hostname: a.example.com, address: 192.0.2.1}

apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: second-one}

module ctrlpy/peers/gardener

go 1.24.0

tool github.com/gardener/gardener/cmd/gardener-resource-manager

require github.com/gardener/gardener v1.71.0

replace k8s.io/client-go => k8s.io/client-go v0.26.3

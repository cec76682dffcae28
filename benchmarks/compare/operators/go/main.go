// The benchmark's two operators on controller-runtime.
package main

import (
	"flag"
	"os"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

var (
	workers = flag.Int("concurrency", 1, "passes at once")
	metrics = flag.String("metrics-bind-address", "0", "where to serve /metrics")
	probes  = flag.String("health-probe-bind-address", "0", "where to serve /healthz")
)

func main() {
	flag.Parse()
	ctrl.SetLogger(zap.New())
	if err := run(); err != nil {
		ctrl.Log.Error(err, "the operator failed")
		os.Exit(1)
	}
}

func run() error {
	scheme := runtime.NewScheme()
	if err := clientgoscheme.AddToScheme(scheme); err != nil {
		return err
	}
	registerWidgets(scheme)

	server, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	server.QPS = -1 // No client-side rate limit.

	manager, err := ctrl.NewManager(server, ctrl.Options{
		Scheme:                 scheme,
		Metrics:                metricsserver.Options{BindAddress: *metrics},
		HealthProbeBindAddress: *probes,
		Controller:             config.Controller{MaxConcurrentReconciles: *workers},
	})
	if err != nil {
		return err
	}
	if err := manager.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	if pods, _ := strconv.Atoi(os.Getenv("EXPECTED_PODS")); pods > 0 {
		err = readPods(manager, pods)
	} else {
		err = reconcileWidgets(manager)
	}
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

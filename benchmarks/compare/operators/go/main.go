// The benchmark's two operators on controller-runtime.
package main

import (
	"flag"
	"fmt"
	"os"
	"strconv"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

var (
	workers = flag.Int("concurrency", 1, "passes at once")
	metrics = flag.String("metrics-bind-address", "0", "where to serve /metrics")
	probes  = flag.String("health-probe-bind-address", "0", "where to serve /healthz")
	tuned   = flag.Bool("tuned", false, "use server-side apply, and cache no managedFields")
)

func main() {
	flag.Parse()
	// A logger would print a stack trace for each conflict, which costs more than the conflict.
	ctrl.SetLogger(logr.Discard())
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "the operator failed:", err)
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

	var caching cache.Options
	if *tuned {
		caching.DefaultTransform = cache.TransformStripManagedFields()
	}
	manager, err := ctrl.NewManager(server, ctrl.Options{
		Cache:                  caching,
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

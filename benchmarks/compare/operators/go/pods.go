package main

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type podReader struct {
	client.Client
	expected int
	lock     sync.Mutex
	images   map[string]string
}

func readPods(manager ctrl.Manager, expected int) error {
	reader := &podReader{Client: manager.GetClient(), expected: expected, images: map[string]string{}}
	return ctrl.NewControllerManagedBy(manager).For(&corev1.Pod{}).Complete(reader)
}

func (r *podReader) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var pod corev1.Pod
	if err := r.Get(ctx, request.NamespacedName, &pod); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	r.lock.Lock()
	defer r.lock.Unlock()
	r.images[pod.Name] = pod.Spec.Containers[0].Image
	if len(r.images) == r.expected {
		fmt.Println("all read")
	}
	return ctrl.Result{}, nil
}

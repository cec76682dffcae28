package main

import (
	"context"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// tunedReconciler applies the child on the server's side, and repeats no write after a stale read.
type tunedReconciler struct {
	client.Client
	// By UID, the generation whose status was written. The cache may not show that yet.
	reported sync.Map
}

func (r *tunedReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var widget Widget
	if err := r.Get(ctx, request.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := r.applyChild(ctx, request.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, err
	}

	if generation, _ := r.reported.Load(widget.UID); generation == widget.Generation {
		return ctrl.Result{}, nil
	}
	patch := client.MergeFrom(widget.DeepCopyObject().(*Widget))
	if !meta.SetStatusCondition(&widget.Status.Conditions, readyCondition(&widget)) {
		return ctrl.Result{}, nil
	}
	widget.Status.ObservedGeneration = widget.Generation
	if err := r.Status().Patch(ctx, &widget, patch); err != nil {
		return ctrl.Result{}, err
	}
	r.reported.Store(widget.UID, widget.Status.ObservedGeneration)
	return ctrl.Result{}, nil
}

func (r *tunedReconciler) applyChild(ctx context.Context, key types.NamespacedName, widget *Widget) error {
	var stored corev1.ConfigMap
	if err := r.Get(ctx, key, &stored); client.IgnoreNotFound(err) != nil {
		return err
	}
	if metav1.IsControlledBy(&stored, widget) && maps.Equal(stored.Data, widget.Spec.Data) {
		return nil
	}
	owner := metav1apply.OwnerReference().
		WithAPIVersion("example.com/v1").WithKind("Widget").
		WithName(widget.Name).WithUID(widget.UID).
		WithController(true).WithBlockOwnerDeletion(true)
	config := corev1apply.ConfigMap(key.Name, key.Namespace).
		WithOwnerReferences(owner).WithData(widget.Spec.Data)
	return r.Apply(ctx, config, client.FieldOwner("widget"), client.ForceOwnership)
}

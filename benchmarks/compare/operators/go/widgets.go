package main

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type WidgetSpec struct {
	Data map[string]string `json:"data,omitempty"`
}

type WidgetStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              WidgetSpec   `json:"spec"`
	Status            WidgetStatus `json:"status,omitempty"`
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Widget `json:"items"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	clone := *w
	clone.ObjectMeta = *w.ObjectMeta.DeepCopy()
	clone.Spec.Data = maps.Clone(w.Spec.Data)
	clone.Status.Conditions = slices.Clone(w.Status.Conditions)
	return &clone
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	clone := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for i := range l.Items {
		clone.Items = append(clone.Items, *l.Items[i].DeepCopyObject().(*Widget))
	}
	return clone
}

func registerWidgets(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, version)
}

type widgetReconciler struct{ client.Client }

func reconcileWidgets(manager ctrl.Manager) error {
	var reconciler reconcile.Reconciler = widgetReconciler{manager.GetClient()}
	if *tuned {
		reconciler = &tunedReconciler{Client: manager.GetClient()}
	}
	return ctrl.NewControllerManagedBy(manager).
		For(&Widget{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.ConfigMap{}).
		Complete(reconciler)
}

func (r widgetReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var widget Widget
	if err := r.Get(ctx, request.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	config := &corev1.ConfigMap{}
	config.Name, config.Namespace = widget.Name, widget.Namespace
	if _, err := ctrl.CreateOrUpdate(ctx, r.Client, config, func() error {
		config.Data = widget.Spec.Data
		return ctrl.SetControllerReference(&widget, config, r.Scheme())
	}); err != nil {
		return ctrl.Result{}, err
	}

	if !meta.SetStatusCondition(&widget.Status.Conditions, readyCondition(&widget)) {
		return ctrl.Result{}, nil
	}
	widget.Status.ObservedGeneration = widget.Generation
	return ctrl.Result{}, r.Status().Update(ctx, &widget)
}

func readyCondition(widget *Widget) metav1.Condition {
	return metav1.Condition{
		Type:               "Ready",
		Status:             metav1.ConditionTrue,
		Reason:             "Synced",
		ObservedGeneration: widget.Generation,
	}
}

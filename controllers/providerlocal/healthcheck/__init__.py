"""The health conditions of Workers."""

from controllers.providerlocal.healthcheck.reconciler import HealthReconciler

__all__ = ["HealthReconciler"]

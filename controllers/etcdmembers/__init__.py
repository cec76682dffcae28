"""Keeps the members of an etcd cluster in a StatefulSet. Etcd and NestedEtcd both use it.

A pass calls `Upkeep.plan`, writes the plan's record into its ConfigMap and StatefulSet, and then
calls `Upkeep.carry_out`. Each pass takes at most one step, and derives it from what etcd and the
Pods say at that moment. So the operator may die at any point.
"""

// The work of family.py in controller-runtime, with Owns, Watches and server-side apply.
package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	apps "k8s.io/client-go/applyconfigurations/apps/v1"
	core "k8s.io/client-go/applyconfigurations/core/v1"
	meta "k8s.io/client-go/applyconfigurations/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const bySecret = "spec.secret"

type reconciler struct {
	client  client.Client
	reports *os.File
}

func newItem() *unstructured.Unstructured {
	item := &unstructured.Unstructured{}
	item.SetAPIVersion("bench.example/v1")
	item.SetKind("Item")
	return item
}

func secretOf(item client.Object) string {
	name, _, _ := unstructured.NestedString(item.(*unstructured.Unstructured).Object, "spec", "secret")
	return name
}

func children(item *unstructured.Unstructured, value string, secret *corev1.Secret) []runtime.ApplyConfiguration {
	name, namespace := item.GetName(), item.GetNamespace()
	labels := map[string]string{"app": name}
	settings, _, _ := unstructured.NestedStringMap(item.Object, "spec", "settings")
	owner := meta.OwnerReference().WithAPIVersion(item.GetAPIVersion()).WithKind(item.GetKind()).
		WithName(name).WithUID(item.GetUID()).WithController(true).WithBlockOwnerDeletion(true)
	checksum := fmt.Sprintf("%x", sha256.Sum256(secret.Data["key"]))
	template := core.PodTemplateSpec().WithLabels(labels).
		WithAnnotations(map[string]string{"value": value, "secret": checksum}).
		WithSpec(core.PodSpec().WithContainers(core.Container().WithName("app").WithImage("app:1").WithEnvFrom(
			core.EnvFromSource().WithConfigMapRef(core.ConfigMapEnvSource().WithName(name)),
			core.EnvFromSource().WithSecretRef(core.SecretEnvSource().WithName(secret.Name)))))
	return []runtime.ApplyConfiguration{
		core.ConfigMap(name, namespace).WithLabels(labels).WithOwnerReferences(owner).
			WithData(settings).WithData(map[string]string{"value": value}),
		core.Service(name, namespace).WithLabels(labels).WithOwnerReferences(owner).
			WithSpec(core.ServiceSpec().WithClusterIP("None").WithSelector(labels).WithPorts(core.ServicePort().WithPort(80))),
		apps.Deployment(name, namespace).WithLabels(labels).WithOwnerReferences(owner).
			WithSpec(apps.DeploymentSpec().WithSelector(meta.LabelSelector().WithMatchLabels(labels)).WithTemplate(template)),
	}
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	item, secret := newItem(), &corev1.Secret{}
	if err := r.client.Get(ctx, request.NamespacedName, item); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	value, _, _ := unstructured.NestedInt64(item.Object, "spec", "value")
	if err := r.client.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: secretOf(item)}, secret); err != nil {
		fmt.Fprintf(r.reports, "%s %d\n", item.GetName(), value)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	for _, child := range children(item, strconv.FormatInt(value, 10), secret) {
		if err := r.client.Apply(ctx, child, client.FieldOwner("bench"), client.ForceOwnership); err != nil {
			return ctrl.Result{}, err
		}
	}
	if seen, _, _ := unstructured.NestedInt64(item.Object, "status", "observedGeneration"); seen == item.GetGeneration() {
		return ctrl.Result{}, nil
	}
	patch := fmt.Appendf(nil, `{"status":{"observedGeneration":%d}}`, item.GetGeneration())
	return ctrl.Result{}, r.client.Status().Patch(ctx, item, client.RawPatch(types.MergePatchType, patch))
}

func (r reconciler) readersOf(ctx context.Context, secret client.Object) (requests []ctrl.Request) {
	items := &unstructured.UnstructuredList{}
	items.SetAPIVersion("bench.example/v1")
	items.SetKind("ItemList")
	check(r.client.List(ctx, items, client.InNamespace(secret.GetNamespace()), client.MatchingFields{bySecret: secret.GetName()}))
	for _, item := range items.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&item)})
	}
	return requests
}

func main() {
	ctrl.SetLogger(zap.New())
	descriptor, err := strconv.Atoi(os.Getenv("BENCH_REPORT_FD"))
	check(err)
	ctx, config := ctrl.SetupSignalHandler(), ctrl.GetConfigOrDie()
	config.QPS = -1 // hookop has no limit either
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Metrics: server.Options{BindAddress: "0"},
		Client:  client.Options{Cache: &client.CacheOptions{Unstructured: true}},
	})
	check(err)
	check(manager.GetFieldIndexer().IndexField(ctx, newItem(), bySecret, func(item client.Object) []string {
		return []string{secretOf(item)}
	}))
	r := reconciler{manager.GetClient(), os.NewFile(uintptr(descriptor), "reports")}
	check(ctrl.NewControllerManagedBy(manager).
		For(newItem(), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.ConfigMap{}).
		Owns(&corev1.Service{}).
		Owns(&appsv1.Deployment{}).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.readersOf)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 100}).
		Complete(r))
	check(manager.Start(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

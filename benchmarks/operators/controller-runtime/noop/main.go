// The benchmark's work in controller-runtime: five calls and one annotation write for each change.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const handled = "bench.example/handled-generation"

type reconciler struct {
	client   client.Client
	handlers []func(*unstructured.Unstructured)
}

func newItem() *unstructured.Unstructured {
	item := &unstructured.Unstructured{}
	item.SetAPIVersion("bench.example/v1")
	item.SetKind("Item")
	return item
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	item := newItem()
	if err := r.client.Get(ctx, request.NamespacedName, item); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	generation := strconv.FormatInt(item.GetGeneration(), 10)
	if item.GetAnnotations()[handled] == generation {
		return ctrl.Result{}, nil
	}
	for _, handler := range r.handlers {
		handler(item)
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, handled, generation)
	return ctrl.Result{}, r.client.Patch(ctx, item, client.RawPatch(types.MergePatchType, patch))
}

func main() {
	ctrl.SetLogger(zap.New())
	descriptor, err := strconv.Atoi(os.Getenv("BENCH_REPORT_FD"))
	check(err)
	reports := os.NewFile(uintptr(descriptor), "reports")
	nothing := func(*unstructured.Unstructured) {}
	last := func(item *unstructured.Unstructured) {
		value, _, _ := unstructured.NestedInt64(item.Object, "spec", "value")
		fmt.Fprintf(reports, "%s %d\n", item.GetName(), value)
	}

	config := ctrl.GetConfigOrDie()
	config.QPS = -1 // the Python frameworks have no limit either
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Metrics: server.Options{BindAddress: "0"},
		Client:  client.Options{Cache: &client.CacheOptions{Unstructured: true}},
	})
	check(err)
	check(ctrl.NewControllerManagedBy(manager).
		For(newItem()).
		WithEventFilter(predicate.GenerationChangedPredicate{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 100}).
		Complete(reconciler{manager.GetClient(), []func(*unstructured.Unstructured){nothing, nothing, nothing, nothing, last}}))
	check(manager.Start(ctrl.SetupSignalHandler()))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetloop/fleetloop/internal/object"
)

// deletionTimeout is how long a pass waits for an object that it recreates to go.
const deletionTimeout = 5 * time.Second

// errNeedsCure is a dry-run's answer where the real write would first change the live object.
var errNeedsCure = errors.New("the live object must be changed before it can be applied")

// cure looks for what in the live object makes a sound manifest invalid, and
// removes it. Otherwise it returns the server's refusal.
func (w *write) cure(ctx context.Context, body object.Fields, refused error) (again bool, err error) {
	// kubectl would have had such a null dropped. Only the server knows which nulls mean something.
	nulls := nullFields(refused)
	if dropNulls(body, "", nulls) {
		w.nulls = append(w.nulls, nulls...)
		return true, nil
	}
	if w.observed == nil {
		if err := w.read(ctx); err != nil {
			return false, err
		}
	}
	if w.observed == nil {
		return false, w.explain(ctx, refused)
	}
	foldable, err := w.foldable()
	if err != nil {
		return false, err
	}
	leftover := leftoverField(refused)
	var remedy func(context.Context) error
	switch {
	case isImmutable(refused) && w.mayRecreate():
		remedy = w.deleteForRecreation
	case isImmutable(refused):
	case leftover != nil && object.Get(body, leftover...) == nil && !w.cured:
		remedy = func(ctx context.Context) error { return w.clear(ctx, leftover, body) }
	case len(nulls) > 0 && len(object.Map(w.observed.Object, strings.Split(nulls[0], ".")...)) > 0:
		remedy = func(ctx context.Context) error { return w.empty(ctx, strings.Split(nulls[0], ".")) }
	case foldable != nil && !w.folded:
		// Another deployer's field can clash with ours, as two ports of one name do.
		remedy = func(ctx context.Context) error { _, err := w.fold(ctx); return err }
	}
	if remedy == nil {
		return false, w.explain(ctx, refused)
	}
	// Nothing is touched, and least of all deleted, for a manifest that is itself invalid.
	if err := w.tryAsNew(ctx, body); err != nil {
		return false, err
	}
	if w.dryRun {
		return false, errNeedsCure
	}
	return true, remedy(ctx)
}

// mayRecreate never lets drift cost an object that holds data: someone may have restored it by hand.
func (w *write) mayRecreate() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	precious := w.Budget.Protects(w.id) || strings.HasPrefix(w.id.Type(), "PersistentVolume")
	drifted := !w.changes[w.item] || w.inventory.entries[w.id].Seal == broken
	return w.recreate && w.action != Recreated && (!precious || !drifted)
}

// tryAsNew has the server validate body as a new object. It gets as far as finding the name taken.
func (w *write) tryAsNew(ctx context.Context, body object.Fields) error {
	fresh := (&unstructured.Unstructured{Object: body}).DeepCopy()
	fresh.SetResourceVersion("")
	_, err := inTime(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
		return w.api().Create(ctx, fresh, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	})
	if apierrors.IsAlreadyExists(err) || isTakenByItself(err) {
		return nil
	}
	return err
}

// clear removes a leftover field together with the change of type that forbids it.
func (w *write) clear(ctx context.Context, field []string, body object.Fields) error {
	parent := field[:len(field)-1]
	change := object.Fields{}
	object.Set(change, object.Fields{"type": object.Map(body, parent...)["type"], field[len(parent)]: nil}, parent...)
	err := w.amend(ctx, change)
	w.cured = err == nil
	return err
}

// empty removes a map's last keys, which an apply would replace with a null that the schema forbids.
func (w *write) empty(ctx context.Context, field []string) error {
	change := object.Fields{}
	for key := range object.Map(w.observed.Object, field...) {
		object.Set(change, nil, append(slices.Clip(field), key)...)
	}
	return w.amend(ctx, change)
}

func (w *write) deleteForRecreation(ctx context.Context) error {
	if object.PruneDisabled(w.observed.GetLabels(), w.observed.GetAnnotations()) {
		return refusal("an immutable field changed and recreate is set, but so is an annotation that forbids deleting it; remove one")
	}
	if w.id.IsNamespace() || w.id.IsCRD() {
		return refusal("an immutable field changed, and recreating it would delete all that it holds; do that by hand if you mean it")
	}
	uid := w.observed.GetUID()
	if err := w.delete(ctx, w.api(), w.observed); err != nil {
		return err
	}
	w.observed, w.action = nil, Recreated
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, deletionTimeout, true, func(ctx context.Context) (bool, error) {
		err := w.read(ctx)
		return w.observed == nil || w.observed.GetUID() != uid, err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return errors.New("it is being deleted so that it can be created again; see its finalizers")
	}
	return err
}

// explain adds to a refusal what the server leaves out: who has the node port.
func (w *write) explain(ctx context.Context, refused error) error {
	match := takenNodePort.FindStringSubmatch(refused.Error())
	if match == nil {
		return refused
	}
	services, err := inTime(ctx, func(ctx context.Context) (*unstructured.UnstructuredList, error) {
		return w.client.Objects.Resource(w.resource.GroupVersionResource).List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return refused
	}
	for _, service := range services.Items {
		for _, port := range object.Maps(service.Object, "spec", "ports") {
			holder := object.IDOf(service.Object)
			if number, _ := object.Int(port, "nodePort"); strconv.FormatInt(number, 10) != match[1] {
				continue
			} else if other := w.byID[holder]; other != nil && other != w.item && w.changes[other] {
				return fmt.Errorf("node port %s is still held by %s, which this commit changes too", match[1], holder)
			}
			return fmt.Errorf("%w; %s has it, and nothing is pruned before an apply succeeds, so use another port or remove that Service in a commit of its own", refused, holder)
		}
	}
	return refused
}

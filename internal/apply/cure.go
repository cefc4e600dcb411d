package apply

import (
	"context"
	"errors"
	"fmt"
	"strconv"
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
	case isImmutable(refused) && w.recreate && w.action != Recreated:
		remedy = w.deleteForRecreation
	case isImmutable(refused):
	case leftover != nil && object.Get(body, leftover...) == nil && !w.cured:
		remedy = func(ctx context.Context) error { return w.clear(ctx, leftover, body) }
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
		return w.client.Objects.Resource(w.item.resource.GroupVersionResource).List(ctx, metav1.ListOptions{})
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

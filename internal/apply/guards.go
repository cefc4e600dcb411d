package apply

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/plan"
)

// The reasons not to delete an object that has left Git.

// Pods are not watched, so a deletion that waits for them looks again, ever less often.
const (
	firstPodCheck = time.Second
	lastPodCheck  = 30 * time.Second
)

// podUse remembers which objects were in use at the last look.
type podUse struct {
	users    map[object.ID]string
	until    time.Time
	interval time.Duration
}

func (p *pass) isReleased(id object.ID) bool {
	return plan.Approved(p.inventory.entries[id].Token, p.Budget, p.now)
}

// release reports whether the exact set is approved, and otherwise offers its token.
func (p *pass) release(ids []object.ID) bool {
	token := plan.Token(ids)
	if len(ids) > 0 && !plan.Approved(token, p.Budget, p.now) {
		if p.result.Pruning.Token == "" {
			p.result.Pruning.Token = token
		}
		return false
	}
	for _, id := range ids {
		p.inventory.edit(id, func(e *entry) { e.Token = token })
	}
	return true
}

// holdBack returns the deletions that need approval and do not have it. One that
// is gone already still counts, or deleting one by hand could release the rest.
func (p *pass) holdBack(doomed []object.ID) Backlog {
	current := map[object.ID]bool{}
	for _, it := range p.items {
		if it.source.Generated {
			current[plan.Stem(it.id)] = true
		}
	}
	var deletions []plan.Deletion
	for _, id := range doomed {
		if e := p.inventory.entries[id]; !p.isReleased(id) {
			deletions = append(deletions, plan.Deletion{ID: id, Of: e.Of, Superseded: e.Generated && current[plan.Stem(id)]})
		}
	}
	var held Backlog
	held.IDs, held.Why = plan.Held(deletions, len(p.items) == 0, p.Budget)
	for _, d := range deletions {
		if user := p.dependent(d.ID); user != nil && !slices.Contains(held.IDs, d.ID) {
			held.add(d.ID, fmt.Sprintf("%s still refers to %s", user.id, d.ID))
		}
	}
	slices.SortFunc(held.IDs, object.ID.Compare)
	exists := func(id object.ID) bool { return p.live.Get(id) != nil || p.blind[id.GroupKind()] != nil }
	if !slices.ContainsFunc(held.IDs, exists) || p.release(held.IDs) {
		return Backlog{}
	}
	return held
}

// dependent returns an object of the set that needs id, or nil.
func (p *pass) dependent(id object.ID) *item {
	live := p.live.Get(id)
	if live == nil {
		return nil
	}
	marks, _ := labels.ConvertSelectorToLabelsMap(live.Labels) // the server accepted them
	for _, it := range p.items {
		for _, dependency := range it.dependencies {
			// A superseded object matches the same selector as its successor.
			if p.selects(dependency, it, id, marks) && (dependency.Name != "" || !p.inventory.entries[id].Generated) {
				return it
			}
		}
	}
	return nil
}

// findWaiting holds a deletion until all that changed since the object left Git
// is healthy, and until no pod uses it.
func (p *pass) findWaiting(ctx context.Context, doomed []object.ID) error {
	var newest Ailment
	changedAt := 0
	for _, ailment := range p.result.Ailments {
		if at := p.inventory.entries[ailment.ID].ChangedAt; at > changedAt {
			newest, changedAt = ailment, at
		}
	}
	var waiting Backlog
	var usable []object.ID
	for _, id := range doomed {
		switch {
		case p.isReleased(id):
		case changedAt >= p.inventory.entries[id].LeftAt:
			waiting.add(id, fmt.Sprintf("%s is not healthy yet", newest.ID))
		case id.Group == "" && slices.Contains([]string{"ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim"}, id.Kind):
			usable = append(usable, id)
		}
	}
	if err := p.findPodUse(ctx, usable); err != nil {
		return err
	}
	for _, id := range usable {
		if why, used := p.pods.users[id]; used {
			waiting.add(id, why)
		}
	}
	slices.SortFunc(waiting.IDs, object.ID.Compare)
	if !p.release(waiting.IDs) {
		p.result.Pruning.Waiting = waiting
	}
	return nil
}

// findPodUse may go by memory that an object is in use, never that it is not.
func (p *pass) findPodUse(ctx context.Context, ids []object.ID) error {
	unknown := func(id object.ID) bool { return p.pods.users[id] == "" }
	if p.now.Before(p.pods.until) && !slices.ContainsFunc(ids, unknown) {
		p.result.recheckAt(p.pods.until)
		return nil
	}
	users := map[object.ID]string{}
	listed := map[string]bool{}
	for _, id := range ids {
		if listed[id.Namespace] {
			continue
		}
		listed[id.Namespace] = true
		err := p.eachRunningPod(ctx, id.Namespace, func(pod *unstructured.Unstructured) {
			for _, used := range object.PodReferences(object.Map(pod.Object, "spec"), id.Namespace) {
				if contains(ids, used) && users[used] == "" {
					users[used] = fmt.Sprintf("Pod/%s/%s still uses %s", id.Namespace, pod.GetName(), used)
				}
			}
		})
		if p.endsPass(ctx, err) {
			return err
		}
		for _, unsure := range ids {
			if err != nil && unsure.Namespace == id.Namespace {
				users[unsure] = fmt.Sprintf("it is not known whether a pod uses %s (%v)", unsure, err)
			}
		}
	}
	if len(users) == 0 {
		p.pods = podUse{}
		return nil
	}
	interval := min(max(2*p.pods.interval, firstPodCheck), lastPodCheck)
	p.pods = podUse{users: users, until: time.Now().Add(interval), interval: interval}
	p.result.recheckAt(p.pods.until)
	return nil
}

func (p *pass) eachRunningPod(ctx context.Context, namespace string, visit func(*unstructured.Unstructured)) error {
	pods := p.client.Objects.Resource(coreResource("pods", "Pod").GroupVersionResource).Namespace(namespace)
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return inTime(ctx, func(ctx context.Context) (runtime.Object, error) { return pods.List(ctx, options) })
	}
	return pager.New(list).EachListItem(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}, func(pod runtime.Object) error {
		visit(pod.(*unstructured.Unstructured))
		return nil
	})
}

// mustStay accounts for a deletion that nothing releases: of a held object, or of
// a namespace or CRD that would take with it an object that is wanted or kept.
func (p *pass) mustStay(id object.ID) bool {
	if live := p.live.Get(id); live != nil && live.Hold.Active(p.now) {
		p.hold(id, live.Hold)
		return true
	} else if live != nil && live.Terminating && !id.IsBuiltIn() {
		p.awaitFinalizers(id, id)
		return true
	} else if !id.IsNamespace() && !id.IsCRD() {
		return false
	}
	// By now the inventory has lost all that this pass could delete.
	var inside []object.ID
	for other := range p.inventory.entries {
		if id.IsNamespace() && other.Namespace == id.Name || id.IsCRD() && p.crdName(other.GroupKind()) == id.Name {
			inside = append(inside, other)
		}
	}
	slices.SortFunc(inside, object.ID.Compare)
	if i := slices.IndexFunc(inside, func(other object.ID) bool { e := p.inventory.entries[other]; return !e.left() || e.Kept }); i >= 0 {
		p.result.Pruning.Blocked.add(id, fmt.Sprintf("%s still holds %s", id, inside[i]))
	} else if len(inside) > 0 {
		p.result.Pruning.Waiting.add(id, fmt.Sprintf("%s still holds %s", id, inside[0]))
	}
	return len(inside) > 0
}

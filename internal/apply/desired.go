package apply

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/plan"
	"github.com/fleetloop/fleetloop/internal/render"
)

// desired is a set as one cluster's API sees it. Passes share it and do not change it.
type desired struct {
	set   *render.Set
	apis  *connect.APIs
	items []*item // in the order of their ranks
	byID  map[object.ID]*item
	// kinds are those that the set's own CRDs define.
	kinds map[schema.GroupKind]definition
	// incomplete is set if preparing it again could give another answer.
	incomplete bool
}

type definition struct {
	crd      *item
	versions []connect.Resource
}

// An item is one object of the set.
type item struct {
	source object.Object
	// id is what the cluster knows it by, once its kind is known.
	id       object.ID
	resource connect.Resource
	// err says why it cannot be written at all.
	err error

	rank         plan.Rank
	order        *int
	labels       labels.Set
	dependencies []interpret.Dependency
	needs        []*item

	drift        object.DriftMode // empty: the cluster's
	recreate     bool
	setsReplicas bool
	expires      bool // a Job with a time to live
	autoscaled   bool
	// retention identifies the rules that need the live object; "" if none does.
	retention string
}

func (it *item) mapped() bool { return it.resource.Resource != "" }

// An unknownKindError is about a kind or version that the cluster does not serve.
type unknownKindError struct {
	gvk    schema.GroupVersionKind
	served []connect.Resource
}

func (e *unknownKindError) Error() string {
	if len(e.served) == 0 {
		return fmt.Sprintf("the cluster has no kind %s in %s; check its spelling, or add its CRD", e.gvk.Kind, e.gvk.GroupVersion())
	}
	return fmt.Sprintf("the cluster does not serve %s in %s; use %s", e.gvk.Kind, e.gvk.GroupVersion(), e.served[0].GroupVersion())
}

func groupDownError(group string) error {
	return fmt.Errorf("the API group %s is not answering; check its APIService and the pods behind it", group)
}

// prepare returns the prepared set, asking the cluster what it serves only when that may be news.
func (c *Cluster) prepare(ctx context.Context, want Want) (*desired, error) {
	known := c.desired != nil && c.desired.set == want.Set && c.desired.apis == c.apis
	if known && !want.Full && (!want.Retry || !c.desired.incomplete && c.desired.knowsKindsOf(c.store.inventory)) {
		return c.desired, nil
	}
	for fresh := c.apis == nil || want.Full || known; ; fresh = true {
		if fresh {
			apis, err := c.client.Discover(ctx)
			if err != nil {
				return nil, fmt.Errorf("discover the cluster's kinds: %w", err)
			}
			c.apis = apis
		}
		d := newDesired(ctx, want.Set, c.apis, c.store.id)
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if fresh || !d.incomplete && d.knowsKindsOf(c.store.inventory) {
			c.desired = d
			for _, m := range c.memory {
				m.healthOf = "" // the rules may be new
			}
			return d, nil
		}
	}
}

func newDesired(ctx context.Context, set *render.Set, apis *connect.APIs, statusID object.ID) *desired {
	d := &desired{set: set, apis: apis, byID: make(map[object.ID]*item, len(set.Objects)), kinds: map[schema.GroupKind]definition{}}
	autoscaled := map[object.ID]bool{}
	var all []*item
	for _, o := range set.Objects {
		fields := o.Fields()
		it := newItem(o, fields)
		if o.ID.IsCRD() {
			d.define(it, fields)
		}
		if target, ok := interpret.ScaleTarget(fields); ok {
			autoscaled[target] = true
		}
		if set.Rules.HasDependencies(o) {
			var failed *interpret.RuleError
			it.dependencies, it.err = set.Rules.Dependencies(ctx, fields)
			d.incomplete = d.incomplete || errors.As(it.err, &failed) && !failed.Lasting
		}
		all = append(all, it)
	}
	for _, it := range all {
		d.locate(it)
		it.autoscaled = autoscaled[it.id] && it.setsReplicas
		if rule := set.Rules.Retention(it.source); rule != "" || it.autoscaled {
			sum := sha256.Sum256(fmt.Append(nil, it.autoscaled, rule))
			it.retention = hex.EncodeToString(sum[:4])
		}
		if it.id == statusID {
			it.err = refusal("it is the fleet's own status ConfigMap; rename it")
		}
		// A kind without namespaces can come from two bases that each stamp their own on it.
		if twin := d.byID[it.id]; twin == nil {
			d.byID[it.id], d.items = it, append(d.items, it)
		} else if !sameButForNamespace(twin.source, it.source) {
			twin.err = refusal(it.source.Origin + " defines it too, under another namespace, and its kind has none; remove one")
		}
	}
	d.rank()
	return d
}

func newItem(o object.Object, fields object.Fields) *item {
	annotations := object.Strings(fields, "metadata", "annotations")
	return &item{
		source: o, id: o.ID, order: plan.OrderOf(annotations), labels: object.Strings(fields, "metadata", "labels"),
		drift: object.DriftMode(annotations[object.DriftAnnotation]), recreate: annotations[object.RecreateAnnotation] == "true",
		setsReplicas: object.Get(fields, "spec", "replicas") != nil,
		expires:      o.ID.Type() == "Job.batch" && object.Get(fields, "spec", "ttlSecondsAfterFinished") != nil,
	}
}

func sameButForNamespace(a, b object.Object) bool {
	fields := b.Fields()
	object.Set(fields, a.ID.Namespace, "metadata", "namespace")
	if a.ID.Namespace == "" {
		delete(object.Map(fields, "metadata"), "namespace")
	}
	moved, err := b.With(fields)
	return err == nil && moved.Digest() == a.Digest()
}

// define lets a CRD's resources be placed before the cluster serves them.
func (d *desired) define(crd *item, fields object.Fields) {
	spec := object.Map(fields, "spec")
	kind := schema.GroupKind{Group: object.String(spec, "group"), Kind: object.String(spec, "names", "kind")}
	defined := definition{crd: crd}
	for _, version := range object.Maps(spec, "versions") {
		if version["served"] == true {
			defined.versions = append(defined.versions, connect.Resource{
				GroupVersionResource: schema.GroupVersionResource{Group: kind.Group, Version: object.String(version, "name"), Resource: object.String(spec, "names", "plural")},
				Kind:                 kind.Kind, Namespaced: object.String(spec, "scope") != "Cluster", Watchable: true,
			})
		}
	}
	d.kinds[kind] = defined
}

// versions returns where a kind is served, or will be once the set is applied.
func (d *desired) versions(kind schema.GroupKind) []connect.Resource {
	if defined, ok := d.kinds[kind]; ok {
		return defined.versions
	}
	return d.apis.Versions(kind)
}

// knowsKindsOf is false when a CRD has come and left Git since the last discovery.
// Its objects must not be taken for gone.
func (d *desired) knowsKindsOf(listed inventory) bool {
	for id := range listed.entries {
		if len(d.versions(id.GroupKind())) == 0 {
			return false
		}
	}
	return true
}

func (d *desired) locate(it *item) {
	served := d.versions(it.id.GroupKind())
	if len(served) > 0 {
		it.id = it.id.Scoped(served[0].Namespaced)
	}
	if i := slices.IndexFunc(served, func(r connect.Resource) bool { return r.Version == it.source.Version }); i >= 0 {
		it.resource = served[i]
		return
	}
	it.err, d.incomplete = &unknownKindError{gvk: it.source.GVK(), served: served}, true
	if d.apis.Down(it.id.Group) {
		it.err = groupDownError(it.id.Group)
	}
}

// find returns the item for an inventory's ID, even if its kind is out of reach and its scope unknown.
func (d *desired) find(id object.ID) *item {
	if it := d.byID[id]; it != nil || len(d.versions(id.GroupKind())) > 0 {
		return it
	}
	for _, it := range d.items {
		if it.id.Scoped(id.Namespace != "") == id {
			return it
		}
	}
	return nil
}

func (d *desired) rank() {
	index := make(map[*item]int, len(d.items))
	for i, it := range d.items {
		index[it] = i
	}
	nodes := make([]plan.Node, len(d.items))
	for i, it := range d.items {
		candidates := []*item{d.byID[object.ID{Kind: "Namespace", Name: it.id.Namespace}], d.kinds[it.id.GroupKind()].crd}
		for _, dependency := range it.dependencies {
			if dependency.Name != "" {
				candidates = append(candidates, d.byID[d.place(dependency, it)])
				continue
			}
			for _, other := range d.items {
				if d.selects(dependency, it, other.id, other.labels) {
					candidates = append(candidates, other)
				}
			}
		}
		it.needs = slices.DeleteFunc(candidates, func(need *item) bool { return need == nil || need == it })
		nodes[i] = plan.Node{ID: it.id, Order: it.order}
		for _, need := range it.needs {
			nodes[i].Needs = append(nodes[i].Needs, index[need])
		}
	}
	for i, rank := range plan.Ranks(nodes) {
		d.items[i].rank, d.items[i].labels = rank, nil
	}
	slices.SortStableFunc(d.items, func(a, b *item) int { return a.rank.Compare(b.rank) })
}

// place gives a dependency the namespace that it has in the cluster: by default, its dependent's.
func (d *desired) place(dependency interpret.Dependency, of *item) object.ID {
	id := dependency.ID()
	if id.Namespace == "" {
		id.Namespace = of.id.Namespace
	}
	served := d.versions(id.GroupKind())
	return id.Scoped(len(served) == 0 || served[0].Namespaced)
}

// selects reports whether a dependency is on the object with that ID and those labels.
func (d *desired) selects(dependency interpret.Dependency, of *item, id object.ID, marks labels.Set) bool {
	if dependency.Kind != id.Kind {
		return false
	}
	wanted := d.place(dependency, of)
	if dependency.Name != "" {
		return wanted == id
	}
	wanted.Name = id.Name
	selector, err := metav1.LabelSelectorAsSelector(dependency.LabelSelector)
	return err == nil && wanted == id && selector.Matches(marks)
}

// crdName is the name of the CRD that defines a kind, or "".
func (d *desired) crdName(kind schema.GroupKind) string {
	if served := d.versions(kind); len(served) > 0 && strings.Contains(kind.Group, ".") {
		return served[0].GroupResource().String()
	}
	return ""
}

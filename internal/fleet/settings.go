package fleet

import (
	"cmp"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/object"
)

// Settings are fleet.yaml, checked and with its defaults filled in.
type Settings struct {
	Name            string
	StatusNamespace string
	Resync          Resync

	suspend   bool
	budget    Budget
	defaults  []selected[ClusterSpec]
	approvals []selected[Approval]
}

// A Budget says which deletions need approval on one cluster, and which have it.
type Budget struct {
	MaxObjects int
	MaxPercent int
	Protect    []string // kinds, alone or as Kind.group
	Approvals  []Approval
}

// Protects reports whether deleting the object always needs approval.
func (b Budget) Protects(id object.ID) bool {
	return slices.ContainsFunc(b.Protect, func(kind string) bool { return strings.EqualFold(kind, id.Kind) || strings.EqualFold(kind, id.Type()) })
}

// An Approval releases the deletions that have its token, until it expires.
type Approval struct {
	Token string
	Until time.Time
}

// selected is a value for the clusters whose labels match.
type selected[T any] struct {
	selector labels.Selector
	value    T
}

var (
	tokenPattern = regexp.MustCompile(`^[0-9a-f]{8}$`)
	kindPattern  = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*(\.[a-z0-9.-]+)?$`)
)

func loadSettings(files fs.FS, dir string) (Settings, error) {
	m, err := read[FleetSpec](files, dir, "Fleet")
	if err != nil {
		return Settings{}, err
	}
	var faults document.Faults
	s := Settings{
		Name:            cmp.Or(m.Metadata.Name, "fleet"),
		StatusNamespace: cmp.Or(m.Spec.StatusNamespace, "fleetloop-system"),
		suspend:         m.Spec.Suspend,
	}
	// The name becomes a ConfigMap's name and a label's value.
	if len(validation.IsDNS1123Subdomain(s.Name)) > 0 || len(s.Name) > validation.LabelValueMaxLength {
		faults.Addf("metadata.name", "%q must be at most 63 lower-case letters, digits, '-' and '.'", s.Name)
	}
	if len(validation.IsDNS1123Label(s.StatusNamespace)) > 0 {
		faults.Addf("spec.statusNamespace", "%q is not a namespace name; use lower-case letters, digits and '-'", s.StatusNamespace)
	}
	if s.Resync, err = ParseResync(cmp.Or(m.Spec.Resync, "@every 1h")); err != nil {
		faults.Addf("spec.resync", "%v", err)
	}
	for i, defaults := range m.Spec.ClusterDefaults {
		at := fmt.Sprintf("spec.clusterDefaults[%d]", i)
		defaults.Spec.check(at+".spec", &faults)
		s.defaults = append(s.defaults, selected[ClusterSpec]{compileSelector(defaults.Selector, at, &faults), defaults.Spec})
	}
	s.budget, s.approvals = m.Spec.Prune.compile(&faults)
	return s, m.report(faults)
}

func (p PruneSpec) compile(faults *document.Faults) (Budget, []selected[Approval]) {
	budget := Budget{MaxObjects: ptr.Deref(p.MaxObjects, 10), MaxPercent: ptr.Deref(p.MaxPercent, 25), Protect: p.Protect}
	if budget.Protect == nil {
		budget.Protect = []string{"Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"}
	}
	if budget.MaxObjects < 0 {
		faults.Addf("spec.prune.maxObjects", "must not be negative")
	}
	if budget.MaxPercent < 0 || budget.MaxPercent > 100 {
		faults.Addf("spec.prune.maxPercent", "must be from 0 to 100")
	}
	for i, kind := range p.Protect {
		if !kindPattern.MatchString(kind) {
			faults.Addf(fmt.Sprintf("spec.prune.protect[%d]", i), "%q is not a kind; write it as in a manifest, such as PersistentVolumeClaim", kind)
		}
	}
	var approvals []selected[Approval]
	for i, spec := range p.Approve {
		at := fmt.Sprintf("spec.prune.approve[%d]", i)
		approval := Approval{Token: strings.ToLower(spec.Token)}
		if !tokenPattern.MatchString(approval.Token) {
			faults.Addf(at+".token", "%q is not a token; copy the 8 characters of the prune-approval annotation", spec.Token)
		}
		var err error
		if approval.Until, err = time.Parse(time.DateOnly, spec.Until); err != nil {
			approval.Until, err = time.Parse(time.RFC3339, spec.Until)
		}
		if err != nil {
			faults.Addf(at+".until", "an approval must expire; give a date such as 2027-03-01 or an RFC 3339 time, not %q", spec.Until)
		}
		approvals = append(approvals, selected[Approval]{compileSelector(spec.Selector, at, faults), approval})
	}
	return budget, approvals
}

// compileSelector treats an absent selector as matching every cluster.
func compileSelector(selector *metav1.LabelSelector, parent string, faults *document.Faults) labels.Selector {
	if selector == nil {
		return labels.Everything()
	}
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		faults.Addf(parent+".selector", "%v", err)
		return labels.Nothing()
	}
	return compiled
}

func matching[T any](all []selected[T], cluster labels.Set) []T {
	var values []T
	for _, item := range all {
		if item.selector.Matches(cluster) {
			values = append(values, item.value)
		}
	}
	return values
}

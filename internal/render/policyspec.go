package render

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
)

// PolicySpec is the spec of a WorkloadPolicy.
type PolicySpec struct {
	Target       types.Selector     `json:"target"`
	Order        int                `json:"order"`
	PodSpecPaths []string           `json:"podSpecPaths"`
	Tolerations  TolerationEdits    `json:"tolerations"`
	HostAliases  []corev1.HostAlias `json:"hostAliases"`
	NodeSelector map[string]string  `json:"nodeSelector"`
	Replicas     *int32             `json:"replicas"`
}

// TolerationEdits run in the order of their fields.
type TolerationEdits struct {
	Replace []corev1.Toleration `json:"replace"` // nil leaves the list alone; empty clears it
	Remove  []TolerationMatch   `json:"remove"`
	Add     []corev1.Toleration `json:"add"`
}

// A TolerationMatch picks tolerations by the fields that it gives.
type TolerationMatch struct {
	Key               *string                    `json:"key"`
	Operator          *corev1.TolerationOperator `json:"operator"`
	Value             *string                    `json:"value"`
	Effect            *corev1.TaintEffect        `json:"effect"`
	TolerationSeconds *int64                     `json:"tolerationSeconds"`
}

// A policy is a checked WorkloadPolicy.
type policy struct {
	PolicySpec
	source      object.Object
	names       *types.SelectorRegex
	labels      labels.Selector
	annotations labels.Selector

	// What it met in one rendering, for the warnings.
	acted      bool
	pathsFound map[string]bool
}

var podSpecPathPattern = regexp.MustCompile(`^[\w-]+(\[(\*|\d*)\])?(\.([\w-]+(\[(\*|\d*)\])?|\*))*$`)

func parsePolicy(o object.Object, root *yaml.Node) (*policy, document.Faults) {
	var m interpret.Manifest[PolicySpec]
	faults := document.Decode(root, &m)
	p := &policy{PolicySpec: m.Spec, source: o, pathsFound: map[string]bool{}}
	var err error
	if p.names, err = types.NewSelectorRegex(&p.Target); err != nil {
		faults.Addf("spec.target", "its fields are regular expressions: %v", err)
	}
	if p.labels, err = labels.Parse(p.Target.LabelSelector); err != nil {
		faults.Addf("spec.target.labelSelector", "%v", err)
	}
	if p.annotations, err = labels.Parse(p.Target.AnnotationSelector); err != nil {
		faults.Addf("spec.target.annotationSelector", "%v", err)
	}
	for i, path := range p.PodSpecPaths {
		if !podSpecPathPattern.MatchString(path) {
			faults.Addf(fmt.Sprintf("spec.podSpecPaths[%d]", i), "%q is not a path; write it like spec.workerGroupSpecs[*].template.spec", path)
		}
	}
	p.Tolerations.check(&faults)
	for i, alias := range p.HostAliases {
		checkHostAlias(alias, fmt.Sprintf("spec.hostAliases[%d]", i), &faults)
	}
	for _, key := range slices.Sorted(maps.Keys(p.NodeSelector)) {
		if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(p.NodeSelector[key])) > 0 {
			faults.Addf("spec.nodeSelector."+key, "%s=%s is not a valid label", key, p.NodeSelector[key])
		}
	}
	if p.Replicas != nil && *p.Replicas < 0 {
		faults.Addf("spec.replicas", "must not be negative")
	}
	return p, faults
}

func (e TolerationEdits) check(faults *document.Faults) {
	for i, t := range e.Replace {
		checkToleration(t, fmt.Sprintf("spec.tolerations.replace[%d]", i), faults)
	}
	for i, match := range e.Remove {
		at := fmt.Sprintf("spec.tolerations.remove[%d]", i)
		if match == (TolerationMatch{}) {
			faults.Addf(at, "gives no field to match; to remove every toleration, write replace: []")
		}
		checkOperatorAndEffect(ptr.Deref(match.Operator, ""), ptr.Deref(match.Effect, ""), at, faults)
	}
	for i, t := range e.Add {
		checkToleration(t, fmt.Sprintf("spec.tolerations.add[%d]", i), faults)
	}
}

func checkToleration(t corev1.Toleration, at string, faults *document.Faults) {
	if !checkOperatorAndEffect(t.Operator, t.Effect, at, faults) {
		return
	}
	exists := t.Operator == corev1.TolerationOpExists
	switch {
	case t.Key == "" && !exists:
		faults.Addf(at, "has no key; give one, or operator: Exists to tolerate every taint")
	case t.Key != "" && len(validation.IsQualifiedName(t.Key)) > 0:
		faults.Addf(at+".key", "%q is not a taint's key", t.Key)
	case exists && t.Value != "":
		faults.Addf(at+".value", "must be empty with operator Exists; use Equal to match a value")
	case len(validation.IsValidLabelValue(t.Value)) > 0:
		faults.Addf(at+".value", "%q is not a taint's value", t.Value)
	case t.TolerationSeconds != nil && t.Effect != corev1.TaintEffectNoExecute:
		faults.Addf(at+".tolerationSeconds", "needs effect NoExecute")
	}
}

func checkOperatorAndEffect(operator corev1.TolerationOperator, effect corev1.TaintEffect, at string, faults *document.Faults) bool {
	before := len(*faults)
	if !slices.Contains([]string{"", "Equal", "Exists"}, string(operator)) {
		faults.Addf(at+".operator", "must be Equal or Exists, not %q", operator)
	}
	if !slices.Contains([]string{"", "NoSchedule", "PreferNoSchedule", "NoExecute"}, string(effect)) {
		faults.Addf(at+".effect", "must be NoSchedule, PreferNoSchedule or NoExecute, not %q", effect)
	}
	return len(*faults) == before
}

func checkHostAlias(alias corev1.HostAlias, at string, faults *document.Faults) {
	if !isIP(alias.IP) {
		faults.Addf(at+".ip", "%q is not an IP address", alias.IP)
	}
	if len(alias.Hostnames) == 0 {
		faults.Addf(at+".hostnames", "is empty; list the names for this address")
	}
	for i, name := range alias.Hostnames {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			faults.Addf(fmt.Sprintf("%s.hostnames[%d]", at, i), "%q is not a hostname; use lower-case letters, digits, '-' and '.'", name)
		}
	}
}

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil && !strings.Contains(text, "%")
}

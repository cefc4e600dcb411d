// Package interpret answers questions about objects: what to keep of a live one,
// whether it is healthy, what it depends on. An overlay's Lua answers where it
// has a rule, and Go does for Kubernetes' own kinds. Start at [Rules].
package interpret

import (
	"context"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/script"
)

// An Operation is one question, named as the Lua function that answers it.
type Operation string

// Karmada's operations, and Argo CD's one.
const (
	Retain          Operation = "Retain"
	GetReplicas     Operation = "GetReplicas"
	GetComponents   Operation = "GetComponents"
	ReviseReplica   Operation = "ReviseReplica"
	ReflectStatus   Operation = "ReflectStatus"
	AggregateStatus Operation = "AggregateStatus"
	InterpretHealth Operation = "InterpretHealth"
	GetDependencies Operation = "GetDependencies"
	HealthCheck     Operation = "HealthCheck"
)

// A Rule is one script for one operation on one kind.
type Rule struct {
	Name, Origin string
	Operation    Operation
	// Target has no version for a HealthCheck, and its group and kind may hold a *.
	Target schema.GroupVersionKind
	Source string
	// Field is where the script stands in its manifest.
	Field string
}

// IsRule reports whether id is a kind that [Load] reads.
func IsRule(id object.ID) bool {
	return id.Type() == "ResourceInterpreterCustomization.config.karmada.io" || id.Type() == "HealthCheck.fleetloop.dev"
}

// A Manifest is one of the kinds that an overlay carries for the reconciler.
type Manifest[Spec any] struct {
	APIVersion string        `json:"apiVersion"`
	Kind       string        `json:"kind"`
	Metadata   object.Fields `json:"metadata"`
	Spec       Spec          `json:"spec"`
}

type customizationSpec struct {
	Target struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
	} `json:"target"`
	Customizations struct {
		Retention                luaScript `json:"retention"`
		ReplicaResource          luaScript `json:"replicaResource"`
		ComponentResource        luaScript `json:"componentResource"`
		ReplicaRevision          luaScript `json:"replicaRevision"`
		StatusReflection         luaScript `json:"statusReflection"`
		StatusAggregation        luaScript `json:"statusAggregation"`
		HealthInterpretation     luaScript `json:"healthInterpretation"`
		DependencyInterpretation luaScript `json:"dependencyInterpretation"`
	} `json:"customizations"`
}

type luaScript struct {
	Source string `json:"luaScript"`
}

type healthCheckSpec struct {
	Target struct {
		Group string `json:"group"`
		Kind  string `json:"kind"`
	} `json:"target"`
	Lua string `json:"lua"`
}

// Load reads the rules in a ResourceInterpreterCustomization or a HealthCheck, and
// checks that each script compiles and defines its function.
func Load(ctx context.Context, runner *script.Runner, root *yaml.Node, origin string) ([]Rule, document.Faults, error) {
	parse := parseCustomization
	if document.Text(root, "kind") == "HealthCheck" {
		parse = parseHealthCheck
	}
	rules, faults := parse(root)
	if _, version, _ := strings.Cut(document.Text(root, "apiVersion"), "/"); version != "v1alpha1" {
		faults.Addf("apiVersion", "the version must be v1alpha1")
	}
	if document.Text(root, "spec.target.kind") == "" {
		faults.Addf("spec.target.kind", "is missing; name the kind that the rule is for")
	}
	for i := range rules {
		rules[i].Name, rules[i].Origin = document.Text(root, "metadata.name"), origin
		call := rules[i].call()
		call.CheckOnly = true
		if _, err := runner.RunOnce(ctx, call); script.IsFault(err) {
			faults.Addf(rules[i].Field, "%v", err)
		} else if err != nil {
			return nil, nil, &RuleError{Rule: rules[i], Message: err.Error()}
		}
	}
	return rules, faults, nil
}

func parseCustomization(root *yaml.Node) (rules []Rule, faults document.Faults) {
	var m Manifest[customizationSpec]
	faults = document.Decode(root, &m)
	version, err := schema.ParseGroupVersion(m.Spec.Target.APIVersion)
	if err != nil || version.Version == "" {
		faults.Addf("spec.target.apiVersion", "must be v1 or group/version, as in the objects that the rule is for")
	}
	add := func(operation Operation, field string, script luaScript) {
		if strings.TrimSpace(script.Source) != "" {
			rules = append(rules, Rule{
				Operation: operation, Target: version.WithKind(m.Spec.Target.Kind),
				Source: script.Source, Field: "spec.customizations." + field + ".luaScript",
			})
		}
	}
	c := m.Spec.Customizations
	add(Retain, "retention", c.Retention)
	add(GetReplicas, "replicaResource", c.ReplicaResource)
	add(GetComponents, "componentResource", c.ComponentResource)
	add(ReviseReplica, "replicaRevision", c.ReplicaRevision)
	add(ReflectStatus, "statusReflection", c.StatusReflection)
	add(AggregateStatus, "statusAggregation", c.StatusAggregation)
	add(InterpretHealth, "healthInterpretation", c.HealthInterpretation)
	add(GetDependencies, "dependencyInterpretation", c.DependencyInterpretation)
	return rules, faults
}

func parseHealthCheck(root *yaml.Node) ([]Rule, document.Faults) {
	var m Manifest[healthCheckSpec]
	faults := document.Decode(root, &m)
	if strings.TrimSpace(m.Spec.Lua) == "" {
		faults.Addf("spec.lua", "is missing; paste the health.lua script here")
	}
	if strings.Contains(m.Spec.Target.Group, "/") {
		faults.Addf("spec.target.group", "takes the group alone, without a version")
	}
	// Argo CD's directory names have _ for *.
	target := schema.GroupVersionKind{Group: strings.ReplaceAll(m.Spec.Target.Group, "_", "*"), Kind: strings.ReplaceAll(m.Spec.Target.Kind, "_", "*")}
	if _, err := path.Match(target.Group+"/"+target.Kind, ""); err != nil {
		faults.Addf("spec.target", "is not a valid pattern; use * as the only special character")
	}
	return []Rule{{Operation: HealthCheck, Target: target, Source: m.Spec.Lua, Field: "spec.lua"}}, faults
}

// Matches reports whether the rule is for objects of that kind.
func (r Rule) Matches(gvk schema.GroupVersionKind) bool {
	if r.Operation != HealthCheck {
		return r.Target == gvk
	}
	group, _ := path.Match(r.Target.Group, gvk.Group)
	kind, _ := path.Match(r.Target.Kind, gvk.Kind)
	return group && kind
}

func (r Rule) String() string {
	return string(r.Operation) + " of rule " + r.Name + " (" + r.Origin + ")"
}

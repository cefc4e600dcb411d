package interpret

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/script"
)

// ErrNoRule says that neither the overlay nor the built-in rules cover an operation on a kind.
var ErrNoRule = errors.New("there is no rule for this operation on this kind")

// Rules are one cluster's rules. They are safe for concurrent use.
type Rules struct {
	// Strict makes nil from GetDependencies an error, as Karmada does. Rules that it
	// ships return that for a workload without any, so the loop reads it as none.
	Strict bool

	runner *script.Runner
	rules  []Rule
	// One script at a time, so that one cluster's endless loops fill one sandbox.
	running sync.Mutex
}

// NewRules puts rules in the order in which they win: by name, wildcards last.
// Equal copies count once.
func NewRules(runner *script.Runner, rules []Rule) *Rules {
	wildcards := func(r Rule) int { return min(1, strings.Count(r.Target.String(), "*")) }
	rules = slices.Clone(rules)
	slices.SortStableFunc(rules, func(a, b Rule) int {
		return cmp.Or(cmp.Compare(wildcards(a), wildcards(b)), cmp.Compare(a.Name, b.Name))
	})
	r := &Rules{runner: runner}
	for _, rule := range rules {
		if !slices.ContainsFunc(r.rules, func(kept Rule) bool { return kept.competesWith(rule) && kept.Source == rule.Source }) {
			r.rules = append(r.rules, rule)
		}
	}
	return r
}

func (r Rule) competesWith(other Rule) bool {
	return r.Operation == other.Operation && r.Target == other.Target
}

// Warnings name the rules that look as if they act on objects, and do not.
func (r *Rules) Warnings(objects []object.Object) []string {
	var warnings []string
	for i, rule := range r.rules {
		if first := slices.IndexFunc(r.rules, rule.competesWith); first < i && rule.Operation != GetDependencies {
			warnings = append(warnings, fmt.Sprintf("%s never runs, because %s comes first by name; merge the two", rule, r.rules[first]))
		}
		near := slices.IndexFunc(objects, func(o object.Object) bool {
			return o.ID.Kind == rule.Target.Kind && (o.ID.Group == rule.Target.Group || rule.Target.Group == "")
		})
		if near >= 0 && !slices.ContainsFunc(objects, func(o object.Object) bool { return rule.Matches(o.GVK()) }) {
			warnings = append(warnings, fmt.Sprintf("%s misses %s, which is in %s; correct spec.target", rule, objects[near].ID, objects[near].GVK().GroupVersion()))
		}
	}
	return warnings
}

// Script returns the overlay's rule for an operation on a kind.
func (r *Rules) Script(operation Operation, gvk schema.GroupVersionKind) (Rule, bool) {
	for _, rule := range r.rules {
		if rule.Operation == operation && rule.Matches(gvk) {
			return rule, true
		}
	}
	return Rule{}, false
}

func (r Rule) call() script.Call {
	call := script.Call{Source: r.Source, Exact: r.Operation == Retain || r.Operation == ReviseReplica}
	if r.Operation != HealthCheck {
		call.Function = string(r.Operation)
	}
	return call
}

// A RuleError is a script's failure on one object.
type RuleError struct {
	Rule    Rule
	Message string
	// Lasting is set when the same input will fail the same way.
	Lasting bool
}

func (e *RuleError) Error() string { return e.Rule.String() + ": " + e.Message }

func (r Rule) faultf(format string, args ...any) error {
	return &RuleError{Rule: r, Message: fmt.Sprintf(format, args...), Lasting: true}
}

// run calls a rule's script with args as JSON.
func (r *Rules) run(ctx context.Context, rule Rule, args ...any) (results [2]json.RawMessage, err error) {
	call := rule.call()
	var hidden []string
	for _, arg := range args {
		text, err := json.Marshal(arg)
		if err != nil {
			return results, err
		}
		call.Args = append(call.Args, text)
		if fields, ok := arg.(object.Fields); ok {
			hidden = append(hidden, object.SecretValues(fields)...)
		}
	}
	run := r.runner.Run
	if rule.Operation == GetDependencies {
		run = r.runner.RunOnce // its input comes from Git, so clusters share it
	}
	r.running.Lock()
	defer r.running.Unlock()
	if results, err = run(ctx, call); err != nil && ctx.Err() == nil {
		err = &RuleError{Rule: rule, Message: object.Mask(err.Error(), hidden), Lasting: script.IsFault(err)}
	}
	return results, err
}

// runForObject calls a rule that must return the whole of its first argument.
func (r *Rules) runForObject(ctx context.Context, rule Rule, subject object.Fields, second any) (object.Fields, error) {
	results, err := r.run(ctx, rule, subject, second)
	if err != nil {
		return nil, err
	}
	fields, err := object.Parse(results[0])
	if err != nil || object.String(fields, "kind") == "" {
		return nil, rule.faultf("it must return the whole object; is its return missing?")
	}
	if after := object.IDOf(fields); rule.call().Exact && !isSame(object.IDOf(subject), after) {
		return nil, rule.faultf("it returned %s; a rule may not change an object's kind, name or namespace", after)
	}
	return fields, nil
}

// isSame allows for a script that returns the live object, whose namespace a manifest may leave out.
func isSame(before, after object.ID) bool {
	return before.Scoped(false) == after.Scoped(false) && (before.Namespace == after.Namespace || before.Namespace == "" || after.Namespace == "")
}

// decodeList reads a result that is a list, nil or an empty table.
func decodeList[T any](result json.RawMessage) (list []T, err error) {
	if string(result) != "{}" {
		err = json.Unmarshal(result, &list)
	}
	return list, err
}

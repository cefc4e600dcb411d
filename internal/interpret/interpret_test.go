package interpret

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/sandbox"
	"github.com/fleetloop/fleetloop/internal/script"
)

func TestMain(m *testing.M) {
	if _, ok := sandbox.Child(os.Args[1:]); ok {
		os.Exit(sandbox.Serve(script.NewHandler()))
	}
	m.Run()
}

func manifest(t *testing.T, apiVersion, kind, rest string) object.Fields {
	t.Helper()
	text, err := yaml.YAMLToJSON(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {name: x, namespace: ns, generation: 2}, %s}", apiVersion, kind, rest))
	if err != nil {
		t.Fatal(err)
	}
	fields, _ := object.Parse(text)
	return fields
}

// rulesFor takes pairs of operation and script, named in their order.
func rulesFor(t *testing.T, target object.Fields, pairs ...string) *Rules {
	runner := script.NewRunner()
	t.Cleanup(runner.Close)
	var rules []Rule
	for i := 0; i < len(pairs); i += 2 {
		rules = append(rules, Rule{Name: fmt.Sprint("r", i/2), Origin: "f.yaml", Operation: Operation(pairs[i]), Target: object.GVKOf(target), Source: pairs[i+1]})
	}
	return NewRules(runner, rules)
}

func show[T any](value T, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	text, _ := json.Marshal(value)
	return string(text)
}

func wantIn(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBuiltInHealthIsStricterThanKstatus(t *testing.T) {
	const rolledOut = "spec: {replicas: 1}, status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1, conditions: [{type: Available, status: 'True'}"
	for _, c := range []struct {
		apiVersion, kind, rest string
		want                   State
	}{
		{"batch/v1", "Job", "status: {active: 1, startTime: '2020-01-01T00:00:00Z'}", Progressing},
		{"batch/v1", "Job", "status: {conditions: [{type: Complete, status: 'True'}]}", Healthy},
		{"batch/v1", "Job", "status: {conditions: [{type: Failed, status: 'True'}]}", Degraded},
		{"v1", "Pod", "status: {phase: Failed}", Degraded},
		{"v1", "Pod", "status: {phase: Succeeded}", Healthy},
		{"apps/v1", "Deployment", rolledOut + "]}", Healthy},
		{"apps/v1", "Deployment", strings.Replace(rolledOut, "observedGeneration: 2", "observedGeneration: 1", 1) + "]}", Progressing},
		{"apps/v1", "Deployment", rolledOut + ", {type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}", Degraded},
		{"apps/v1", "Deployment", rolledOut + ", {type: ReplicaFailure, status: 'True'}]}", Degraded},
		{"apps/v1", "StatefulSet", "spec: {replicas: 2, updateStrategy: {type: OnDelete}}, status: {observedGeneration: 2}", Progressing},
		{"example.com/v1", "Thing", "status: {conditions: [{type: Ready, status: 'False'}]}", Progressing},
		{"example.com/v1", "Thing", "status: {conditions: [{type: Stalled, status: 'True'}]}", Degraded},
		{"example.com/v1", "Thing", "spec: {}", Healthy},
	} {
		if got, err := NewRules(nil, nil).Health(t.Context(), manifest(t, c.apiVersion, c.kind, c.rest)); got.State != c.want || err != nil {
			t.Errorf("%s %s: got %v, %v, want %s", c.kind, c.rest, got, err, c.want)
		}
	}
}

func TestHealthCheckAnswersAsArgoCDDoes(t *testing.T) {
	thing := manifest(t, "example.com/v1", "Thing", "status: {phase: Paused}")
	for source, want := range map[string]string{
		`return {status = "Suspended", message = obj.status.phase}`: `{"status":"Suspended","message":"Paused"}`,
		`return {status = "Fine"}`:                                  `{"status":"Unknown","message":"Lua returned an invalid health status"}`,
		`return {message = "no status"}`:                            `"status":"Unknown"`,
		`return {status = "Healthy", message = 1}`:                  `{"status":"","message":""}`,
		`return {}`:        `{"status":"","message":""}`,
		`return nil`:       `{"status":"","message":""}`,
		`return "Healthy"`: "error: HealthCheck of rule r0 (f.yaml): it must return a table",
	} {
		wantIn(t, show(rulesFor(t, thing, "HealthCheck", source).HealthCheck(t.Context(), thing)), want)
	}
	wildcard := rulesFor(t, manifest(t, "'*.com/v9'", "'*'", ""), "HealthCheck", `return {status = "Degraded"}`)
	wantIn(t, show(wildcard.Health(t.Context(), thing)), "Degraded")
}

func TestRuleOverridesOneOperationAtATime(t *testing.T) {
	web := manifest(t, "apps/v1", "Deployment", "spec: {replicas: 3, template: {spec: {serviceAccountName: sa, containers: [{resources: {requests: {cpu: 1}}}]}}}")
	rules := rulesFor(t, web, "InterpretHealth", "function InterpretHealth() return true end", "InterpretHealth", "function InterpretHealth() return false end")
	wantIn(t, show(rules.Health(t.Context(), web)), "Healthy")
	wantIn(t, show(rules.Components(t.Context(), web)), `[{"name":"x","replicas":3,"replicaRequirements":{"resourceRequest":{"cpu":"1"}}}]`)
	wantIn(t, show(rules.Dependencies(t.Context(), web)), `[{"apiVersion":"v1","kind":"ServiceAccount","namespace":"ns","name":"sa"}]`)
	wantIn(t, show(rules.Aggregate(t.Context(), web, []StatusItem{{Status: []byte(`{"readyReplicas":2}`)}, {}, {Status: []byte(`{"readyReplicas":3}`)}})), `"readyReplicas":5`)
	wantIn(t, fmt.Sprint(rules.Warnings(nil)), "r1 (f.yaml) never runs")
}

func TestDependencyScriptsAllRunAndAreMerged(t *testing.T) {
	thing := manifest(t, "example.com/v1", "Thing", "")
	returning := func(list string) string { return "function GetDependencies() return " + list + " end" }
	const secret = `{apiVersion = "v1", kind = "Secret", name = "s"}`
	both := rulesFor(t, thing, "GetDependencies", returning("{"+secret+"}"),
		"GetDependencies", returning("{"+secret+`, {apiVersion = "v1", kind = "ConfigMap", labelSelector = {matchLabels = {a = "b"}}}}`))
	wantIn(t, show(both.Dependencies(t.Context(), thing)), `[{"apiVersion":"v1","kind":"ConfigMap","labelSelector":{"matchLabels":{"a":"b"}}},{"apiVersion":"v1","kind":"Secret","name":"s"}]`)
	for list, want := range map[string]string{"{}": "null", "nil": "null", "7": "must return a list", `{{kind = "Secret", name = "s"}}`: "dependency 1 needs apiVersion"} {
		wantIn(t, show(rulesFor(t, thing, "GetDependencies", returning(list)).Dependencies(t.Context(), thing)), want)
	}
}

func TestRetainRefusesAWrongResultAndQuotesNoSecret(t *testing.T) {
	for body, want := range map[string]string{
		"":                                "it must return the whole object",
		"d.metadata.name = 'y'; return d": "may not change an object's kind, name or namespace",
		"error('bad ' .. o.data.key)":     "line 1: bad ***",
	} {
		secret := manifest(t, "v1", "Secret", "data: {key: aHVudGVyMg==}")
		wantIn(t, show(rulesFor(t, secret, "Retain", "function Retain(d, o) "+body+" end").Retain(t.Context(), secret, secret)), want)
	}
}

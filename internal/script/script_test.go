package script

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/fleetloop/fleetloop/internal/sandbox"
)

func TestMain(m *testing.M) {
	if _, ok := sandbox.Child(os.Args[1:]); ok {
		os.Exit(sandbox.Serve(NewHandler()))
	}
	m.Run()
}

func newRunner(t *testing.T) *Runner {
	runner := NewRunner()
	t.Cleanup(runner.Close)
	return runner
}

// function runs body as a Karmada rule of the arguments a and b, and gives its first result or its error.
func function(t *testing.T, runner *Runner, exact bool, body string, args ...string) string {
	call := Call{Source: "local kube = require('kube') function F(a, b)\n" + body + "\nend", Function: "F", Exact: exact}
	for _, arg := range args {
		call.Args = append(call.Args, json.RawMessage(arg))
	}
	results, err := runner.Run(t.Context(), call)
	if err != nil {
		return "error: " + err.Error()
	}
	return string(results[0])
}

// chunk runs source as an Argo CD script.
func chunk(t *testing.T, runner *Runner, source string) string {
	results, err := runner.Run(t.Context(), Call{Source: source, Args: []json.RawMessage{[]byte("{}")}})
	if err != nil {
		return "error: " + err.Error()
	}
	return string(results[0])
}

func jsonValue(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.String().AsAny(), rapid.Float64Range(-1e30, 1e30).AsAny(),
		rapid.Int64().AsAny(), rapid.Int64Range(1<<53, 1<<53+4).AsAny(),
	}
	if depth > 0 {
		kinds = append(kinds, rapid.SliceOfN(jsonValue(depth-1), 0, 4).AsAny(), jsonMap(depth-1).AsAny(), jsonMap(depth-1).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func jsonMap(depth int) *rapid.Generator[map[string]any] {
	return rapid.MapOfN(rapid.SampledFrom([]string{"a", "b", "a.b", "1", ""}), jsonValue(depth), 0, 4)
}

func TestUntouchedFieldsComeBackExactly(t *testing.T) {
	runner := newRunner(t)
	rapid.Check(t, func(r *rapid.T) {
		desired, observed := jsonMap(3).Draw(r, "desired"), jsonMap(3).Draw(r, "observed")
		encode := func(value map[string]any) string { text, _ := json.Marshal(value); return string(text) }
		got := function(t, runner, true, "a.kept = b; return a", encode(desired), encode(observed))
		if desired["kept"] = observed; got != encode(desired) {
			r.Fatalf("got %s, want %s", got, encode(desired))
		}
	})
}

func TestKarmadasConversionRules(t *testing.T) {
	runner := newRunner(t)
	for _, c := range []struct {
		exact      bool
		body, want string
	}{
		{true, "return {map = {}, list = {}, new = {}, n = 1}", `{"list":[],"map":{},"n":1}`},
		{true, "return {copy = a.big, sum = 2^40, half = 0.5}", `{"copy":9007199254740993,"half":0.5,"sum":1099511627776}`},
		{true, "a.full.x = nil; return {full = a.full, n = 1}", `{"n":1}`},
		{false, "return {map = a.map, list = a.list, outer = {inner = {}}}", `{"outer":{}}`},
		{false, "return {}", `{}`},
		{false, "return {1, nil, 3}", "error: its result has a list with a gap"},
		{false, "return {1, x = 2}", "error: its result has a table with mixed keys"},
		{false, "return {f = ipairs}", "error: its result has a function at f"},
		{false, "return {x = a.full, y = a.full}", "error: its result has one table in two places"},
		{false, "return {n = 0/0}", "error: its result has NaN"},
	} {
		if got := function(t, runner, c.exact, c.body, `{"map":{},"list":[],"full":{"x":1},"big":9007199254740993}`); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.body, got, c.want)
		}
	}
}

func TestKubeModule(t *testing.T) {
	runner := newRunner(t)
	const template = `{"spec":{"serviceAccountName":"default","nodeSelector":{"a":"b"},"overhead":{"cpu":"10m"},"affinity":{},
"volumes":[{"emptyDir":{}},{"secret":{"secretName":"s"}}],"initContainers":[{"resources":{"requests":{"memory":"1Gi","cpu":"100m"}}}],
"containers":[{"resources":{"requests":{"cpu":"250m","ephemeral-storage":"0"},"limits":{"cpu":"4","memory":"64Mi"}}},{"resources":{"limits":{"cpu":1}}}]}}`
	for body, want := range map[string]string{
		`kube.resourceAdd("500m", nil, "1.5")`:                     `"2"`,
		`kube.resourceAdd("1Gi", "512Mi")`:                         `"1536Mi"`,
		`kube.resourceAdd(1)`:                                      "error: line 2: bad argument #1",
		`kube.resourceAdd("lots")`:                                 "error: line 2: bad argument #1",
		`kube.getResourceQuantity("250m")`:                         "0.25",
		`kube.getResourceQuantity(nil)`:                            "0",
		`kube.getResourceQuantity("-1")`:                           "error: line 2: bad argument #1",
		`kube.accuratePodRequirements(a)`:                          `{"nodeClaim":{"nodeSelector":{"a":"b"}},"resourceRequest":{"cpu":"1260m","memory":"1Gi"}}`,
		`kube.accuratePodRequirements({spec = {containers = {}}})`: "null",
		`kube.getPodDependencies(a, nil)`:                          `[{"apiVersion":"v1","kind":"Secret","name":"s","namespace":"default"}]`,
		`kube.getPodDependencies({}, "n")`:                         "null",
		`kube.getPodDependencies(a)`:                               "error: line 2: the function takes 2 arguments",
	} {
		if got := function(t, runner, false, "local result = "+body+" return result", template); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}

func TestScriptReachesNothingAndLeavesNothing(t *testing.T) {
	runner := newRunner(t)
	for _, source := range []string{
		"io.open('x')", "os.getenv('HOME')", "os.execute('true')", "os.exit(0)", "require('os').remove('x')", "require('io')", "dofile('x')",
		"loadfile('x')", "loadstring('return 1')", "debug.getinfo(1)", "package.loaded.os.exit(0)", "coroutine.create(print)", "getfenv(0)",
	} {
		if got := chunk(t, runner, source); !strings.HasPrefix(got, "error: line 1: ") {
			t.Errorf("%s: got %s", source, got)
		}
	}
	for _, body := range []string{"('x'):rep(2)", "string.gsub('x', 'x', 'y')", "setmetatable({}, {})", "rawget({}, 1)"} {
		if got := function(t, runner, false, "return "+body); !strings.Contains(got, "is not available") {
			t.Errorf("%s: got %s", body, got)
		}
	}
	const taint = "local was = tostring(leak) .. tostring(string.leak) .. type(table.concat); leak = 1; string.leak = 1; table.concat = nil; return was"
	for range 2 {
		if got := chunk(t, runner, taint); got != `"nilnilfunction"` {
			t.Errorf("got %s", got)
		}
	}
}

func TestWhatRealScriptsUseWorks(t *testing.T) {
	runner := newRunner(t)
	for source, want := range map[string]string{
		`return (("a-b"):gsub("-", "+"))`:                                              `"a+b"`,
		`local s = "" for w in ("a b"):gmatch("%a") do s = s .. w end return s`:        `"ab"`,
		`return os.time({year = 2020, month = 1, day = 1, hour = 0})`:                  "1577836800",
		`return require("os").date("!%Y", 0)`:                                          `"1970"`,
		`local t = {} for i = 1, 10000 do t[i] = "x" end return #table.concat(t, ",")`: "19999",
		`local t = {} t[60000000] = 1 return t[60000000]`:                              "1",
	} {
		if got := chunk(t, runner, source); got != want {
			t.Errorf("%s: got %s, want %s", source, got, want)
		}
	}
}

func TestRunawayScriptFailsAndTheNextOneRuns(t *testing.T) {
	runner := newRunner(t)
	for source, want := range map[string]string{
		"local x\nwhile true do end":                                                                "line 2: stopped at the limit of 1s",
		"while true do pcall(function() while true do end end) end":                                 "line 1: stopped at the limit of 1s",
		"local s = ('a'):rep(60)\nlocal i = s:find(('a*'):rep(12)..'b')":                            "line 2: stopped at the limit of 1s",
		"local s = 'x' while true do s = s .. s end":                                                "stopped at the limit of",
		"local s = ('x'):rep(1e12)":                                                                 "line 1: string.rep would pass the limit",
		"local function f() return 1 + f() end\nf()":                                                "stack overflow",
		"local s, t = ('x'):rep(1e6), {} for i = 1, 1e4 do t[i] = s end\nlocal r = table.concat(t)": "line 2: table.concat would pass the limit",
		"return pcall(function() while true do end end)":                                            "stopped at the limit of 1s",
		"if true then\nreturn 1":                                                                    "line 2: syntax error at the end of the script",
		"\nx = = 1":                                                                                 "line 2: syntax error",
	} {
		if got := chunk(t, runner, source); !strings.HasPrefix(got, "error: ") || !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", source, got, want)
		}
		if got := chunk(t, runner, "return 1"); got != fmt.Sprint(1) {
			t.Errorf("after %s: got %s", source, got)
		}
	}
}

package document

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type sample struct {
	Name  string            `json:"name"`
	Count *int32            `json:"count"`
	On    bool              `json:"on"`
	Vars  map[string]string `json:"vars"`
	Items []sample          `json:"items"`
	Later struct{}          `json:"later" unsupported:"time travel"`
}

func read(text string) (s sample, err error) {
	roots, err := Parse("f.yaml", []byte(text))
	if err != nil || len(roots) == 0 {
		return s, err
	}
	return s, Decode(roots[0], &s).In("f.yaml", roots[0])
}

func TestTextAsPeopleSaveItReadsTheSame(t *testing.T) {
	const clean = "name: a\ncount: 3\non: true\nvars: {x: 0042, y: 1.10, z: no, n: null}\n"
	want := sample{Name: "a", Count: new(int32(3)), On: true, Vars: map[string]string{"x": "0042", "y": "1.10", "z": "no", "n": "null"}}
	for _, text := range []string{
		clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "# note\n---\n---\n" + clean + "---\n# end", strings.TrimSpace(clean),
		"<<: {name: b, count: 3}\nname: &n a\non: yes\nvars: {<<: [{x: 0042}, {x: 1}], y: 1.10, z: no, n: null}",
		`{"name": "a", "count": 3, "on": true, "vars": {"x": "0042", "y": 1.10, "z": "no", "n": null}}`,
	} {
		if got, err := read(text); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestProblemsNameTheLineAndTheCause(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	for text, want := range map[string]string{
		"name: a\nitems:\n- name: b\n  nmae: c": `f.yaml:4: items[0].nmae: unknown field "nmae"; use one of count, items, name, on, vars`,
		"name: a\ncount: many":                  `f.yaml:2: count: must be a whole number, not "many"`,
		"count: 99999999999":                    "must be a whole number",
		"on: perhaps":                           "must be true or false",
		"vars:\n  a.b: [1]":                     "f.yaml:2: vars.a.b: must be a single value",
		"items: {}":                             "items: must be a list",
		"items:\n-\n":                           "items[0]: the entry is empty",
		"\nlater: {}":                           "f.yaml:2: later: this version does not support time travel",
		"name: a\nname: b":                      `f.yaml:2: duplicate key "name", first on line 1`,
		"vars:\n\ta: b":                         "f.yaml:2: invalid YAML",
		"\xff\xfen\x00:\x00":                    "UTF-16",
		"name: caf\xe9\n":                       "not UTF-8",
		"name: a\r---\rname: b\r":               "bare carriage return",
		"name:\u00a0a\ncount: 1":                "line 1 has a no-break space",
		"a: &a [*a]":                            "contains itself",
		bomb:                                    "aliases expand",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("name: a\nitems: [&x {count: 1}, {<<: *x}]\nvars: {a.b: c}")
	f.Add("? [a]\n: b\n<<: 1\nitems: [[], ~]")
	f.Fuzz(func(t *testing.T, text string) {
		_, err := read(text)
		for _, part := range Split(err) {
			if problem := new(Problem); !errors.As(part, &problem) || problem.File != "f.yaml" {
				t.Errorf("an error without its file: %v", part)
			}
		}
	})
}

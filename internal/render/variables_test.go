package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/fleet"
)

func thing(spec string) files {
	return overlay("apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: t}\nspec: " + spec)
}

func TestVariablesAreReplacedInsideParsedStrings(t *testing.T) {
	f := newFixture(t)
	f.vars = files{"STORE": "0042", "ON": "True", "HOSTILE": "a\"\nkind: Other ${fleet.cluster}"}
	for written, want := range map[string]string{
		`"${fleet.cluster}-${fleet.vars.STORE}"`:               `"edge-0042"`,
		`["${fleet.vars.STORE:int}", "${fleet.vars.ON:bool}"]`: `[42,true]`,
		`"${fleet.vars.HOSTILE}"`:                              `"a\"\nkind: Other ${fleet.cluster}"`,
		`"$${fleet.cluster} ${HOME} $$ ${fleet} $(X)"`:         `"${fleet.cluster} ${HOME} $$ ${fleet} $(X)"`,
		`{"${fleet.cluster}.conf": x}`:                         `{"edge.conf":"x"}`,
	} {
		f.want(f.find(f.render(thing(written)), "Thing"), "spec", want)
	}
	for written, want := range map[string]string{
		`"${fleet.vars.STROE}"`:            "o/x.yaml:4: Thing/t: ${fleet.vars.STROE} is not set; add STROE to spec.vars in cluster.yaml",
		`"${fleet.name}"`:                  "${fleet.name} is not a variable",
		`"${fleet.vars.STORE"`:             "is not a variable",
		`"x${fleet.vars.STORE:int}"`:       "must be a whole value",
		`"${fleet.vars.ON:int}"`:           `must be a whole number, but it is "True"`,
		`"${fleet.vars.STORE:bool}"`:       "must be true or false",
		`{"${fleet.cluster}": a, edge: b}`: `two keys become "edge"`,
	} {
		f.wantError(thing(written), want)
	}
}

func TestUnknownVariableIsBlamedOnTheFileThatBroughtIt(t *testing.T) {
	newFixture(t).wantError(files{
		"o/kustomization.yaml": "resources: [../a, ../b]", "a/kustomization.yaml": "# ${fleet.vars.R}\nresources: []",
		"b/kustomization.yaml": "resources: [x.yaml]\nimages: [{name: web, newName: '${fleet.vars.R}/web'}]", "b/x.yaml": deployment("web", "containers: [{image: web}]"),
	}, "b/kustomization.yaml:2: Deployment/web: ${fleet.vars.R} is not set")
}

func TestGeneratedNameIsThatOfItsFinalContent(t *testing.T) {
	f := newFixture(t)
	f.vars = files{"V": "final"}
	with := func(value string) string {
		repo := overlay(deployment("web", "containers: [{envFrom: [{configMapRef: {name: c}}, {secretRef: {name: s}}]}]"))
		repo["o/kustomization.yaml"] += fmt.Sprintf("configMapGenerator: [{name: c, literals: [%q]}]\nsecretGenerator: [{name: s, literals: [%[1]q]}]", "k="+value)
		set := f.render(repo)
		return set.Objects[0].JSON() + set.Objects[1].JSON() + set.Objects[2].JSON()
	}
	if got, want := with("${fleet.vars.V}"), with("final"); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestImagesEntryThatAPlaceholderDefeatsIsAWarning(t *testing.T) {
	f := newFixture(t)
	f.vars = files{"R": "r.example.com"}
	for _, c := range []struct {
		image, entry string
		warnings     int
	}{
		{"${fleet.vars.R}/web:1", "{name: r.example.com/web, newTag: '2'}", 1},
		{"${fleet.vars.R}/web:1", "{name: '${fleet.vars.R}/web', newTag: '2'}", 1},
		{"web", "{name: web, newName: '${fleet.vars.R}/web', newTag: '2'}", 0},
		{"${fleet.vars.R}/web-2:1", "{name: r.example.com/web, newTag: '3'}", 0},
	} {
		repo := overlay(deployment("web", "containers: [{image: '"+c.image+"'}]"))
		repo["o/kustomization.yaml"] += "images: [" + c.entry + "]"
		if got := f.render(repo).Warnings; len(got) != c.warnings {
			t.Errorf("%s with %s: got %v", c.image, c.entry, got)
		}
	}
}

// FuzzText covers the placeholders and the hosts lines.
func FuzzText(f *testing.F) {
	f.Add("$$${fleet.cluster}${fleet.vars.A:int} ${fleet.")
	f.Add("192.0.2.1 a # END fleetloop\r\n\n::1\tb c")
	f.Fuzz(func(t *testing.T, text string) {
		vars := variables{&fleet.Cluster{Name: "edge"}}
		if got, err := vars.inText(strings.ReplaceAll(text, opening, "$"+opening)); got != text || err != nil {
			t.Errorf("escaped, %q gives %q, %v", text, got, err)
		}
		if got, err := vars.inText(text); err == nil && strings.Count(got, opening) > strings.Count(text, "$"+opening) {
			t.Errorf("%q leaves a placeholder in %q", text, got)
		}
		var faults document.Faults
		if entries := cleanEntries(text, &faults); faults == nil && strings.ContainsAny(entries, "#\r\x00$`'\"\\") {
			t.Errorf("%q gives the entries %q", text, entries)
		}
	})
}

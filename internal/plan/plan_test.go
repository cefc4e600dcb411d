package plan

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/object"
)

func deletions(n, of int, kind string) (all []Deletion) {
	for i := range n {
		all = append(all, Deletion{ID: object.ID{Kind: kind, Name: fmt.Sprint(i)}, Of: of})
	}
	return all
}

func TestBudget(t *testing.T) {
	budget := fleet.Budget{MaxObjects: 10, MaxPercent: 25, Protect: []string{"Namespace"}}
	superseded := deletions(50, 60, "Secret")
	for i := range superseded {
		superseded[i].Superseded = true
	}
	for name, c := range map[string]struct {
		deletions []Deletion
		empty     bool
		held      int
	}{
		"at the count":              {deletions(10, 11, "ConfigMap"), false, 0},
		"at the percentage":         {deletions(11, 44, "ConfigMap"), false, 0},
		"above both":                {deletions(11, 43, "ConfigMap"), false, 11},
		"above both over two sizes": {append(deletions(6, 20, "ConfigMap"), deletions(6, 500, "Secret")...), false, 12},
		"a protected kind alone":    {append(deletions(3, 100, "ConfigMap"), deletions(1, 100, "Namespace")...), false, 1},
		"an empty render":           {deletions(1, 1, "ConfigMap"), true, 1},
		"superseded objects":        {append(superseded, deletions(2, 60, "ConfigMap")...), false, 0},
	} {
		if held, why := Held(c.deletions, c.empty, budget); len(held) != c.held || (why == "") != (c.held == 0) {
			t.Errorf("%s: %d held (%s), want %d", name, len(held), why, c.held)
		}
	}
}

func TestTokenNamesExactlyOneSet(t *testing.T) {
	// Tokens stand in users' repos, so this value must never change.
	if got := Token([]object.ID{{Group: "apps", Kind: "Deployment", Namespace: "shop", Name: "web"}}); got != "35732d73" {
		t.Errorf("got %s", got)
	}
	word := rapid.SampledFrom([]string{"", "a", "b", "ab"})
	id := rapid.Custom(func(t *rapid.T) object.ID {
		return object.ID{Group: word.Draw(t, "group"), Kind: word.Draw(t, "kind"), Namespace: word.Draw(t, "namespace"), Name: word.Draw(t, "name")}
	})
	rapid.Check(t, func(t *rapid.T) {
		ids := rapid.SliceOfNDistinct(id, 2, 8, rapid.ID).Draw(t, "ids")
		if Token(ids) != Token(rapid.Permutation(ids).Draw(t, "shuffled")) || Token(ids) == Token(ids[1:]) || Token(ids[:1]) == Token(ids[1:2]) {
			t.Fatal("the token depends on the order, or not on every member")
		}
	})
}

func TestKindsComeInAWorkableOrder(t *testing.T) {
	ids := []object.ID{
		{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}, {Group: "rbac.authorization.k8s.io", Kind: "Role"},
		{Group: "rbac.authorization.k8s.io", Kind: "RoleBinding"}, {Kind: "ConfigMap"}, {Group: "apps", Kind: "Deployment"},
		{Group: "gateway.networking.k8s.io", Kind: "Gateway"}, {Group: "admissionregistration.k8s.io", Kind: "MutatingWebhookConfiguration"},
	}
	for i := range ids[1:] {
		if Stage(ids[i]) >= Stage(ids[i+1]) {
			t.Errorf("%s does not come before %s", ids[i].Kind, ids[i+1].Kind)
		}
	}
}

func TestEveryObjectComesAfterWhatItNeeds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := make([]Node, rapid.IntRange(1, 12).Draw(t, "size"))
		cyclic := rapid.Bool().Draw(t, "cyclic")
		for i := range nodes {
			nodes[i].ID.Kind = rapid.SampledFrom([]string{"Namespace", "ConfigMap", "Pod"}).Draw(t, "kind")
			nodes[i].Order = rapid.Ptr(rapid.IntRange(-2, 2), true).Draw(t, "order")
			needs := rapid.SliceOfN(rapid.IntRange(0, len(nodes)-1), 0, 3).Draw(t, "needs")
			nodes[i].Needs = slices.DeleteFunc(needs, func(need int) bool { return !cyclic && need <= i })
		}
		ranks := Ranks(nodes)
		for i, node := range nodes {
			if node.Order != nil && ranks[i].Group != *node.Order {
				t.Fatalf("node %d left its group", i)
			}
			for _, need := range node.Needs {
				if !cyclic && nodes[need].Order == nil && ranks[need].Compare(ranks[i]) >= 0 {
					t.Fatalf("node %d at %v needs %d at %v", i, ranks[i], need, ranks[need])
				}
			}
		}
	})
}

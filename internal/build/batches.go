package build

import (
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/fleetloop/fleetloop/internal/document"
)

// kustomize's time grows with the square of its objects. Where no object can affect
// another, a large overlay is built in batches instead: each is the whole overlay,
// with only some of its documents.
const (
	batchesAbove = 2000
	batchSize    = 100
)

// isSeparable reports whether a kustomization renames nothing, and treats each object by itself.
//
//nolint:staticcheck // the deprecated fields still build
func isSeparable(k types.Kustomization) bool {
	k.Resources, k.Bases, k.Components, k.Images = nil, nil, nil, nil
	k.Namespace, k.Labels, k.CommonLabels, k.CommonAnnotations, k.SortOptions = "", nil, nil, nil, nil
	return reflect.DeepEqual(k, types.Kustomization{TypeMeta: k.TypeMeta, MetaData: k.MetaData})
}

// referredKind is the kind that an object names together with its namespace.
// namespace: rewrites such a reference only if it sees both ends.
func referredKind(kind string) string {
	switch {
	case strings.HasSuffix(kind, "RoleBinding"):
		return "ServiceAccount"
	case strings.HasSuffix(kind, "WebhookConfiguration"):
		return "Service"
	case kind == "Node":
		return "ConfigMap"
	}
	return ""
}

// A piece is one document of a manifest file, as it is written.
type piece struct {
	file, text string
	kinds      []string
}

// buildInBatches gives the objects of build, in another order.
func (r *repoFS) buildInBatches(size int) ([]builtObject, error) {
	defer func() { r.batch = nil }()
	var all []builtObject
	origins := map[string]string{}
	for _, batch := range r.batches(size) {
		r.batch = map[string]string{}
		for _, file := range r.manifests {
			r.batch[file] = ""
		}
		for _, p := range batch {
			r.batch[p.file] += p.text
		}
		objects, err := r.build()
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			if first, twice := origins[o.id]; twice {
				return nil, document.Problemf(o.Origin, 0, "%s is in %s too; rename or remove one", o.id, first)
			}
			origins[o.id] = o.Origin
		}
		all = append(all, objects...)
	}
	return all, nil
}

// batches puts both ends of every possible reference in the first.
func (r *repoFS) batches(size int) [][]piece {
	var pieces, linked, free []piece
	isLinked := map[string]bool{}
	for _, file := range r.manifests {
		pieces = append(pieces, split(file, r.lookUp(file).content)...)
	}
	for _, p := range pieces {
		for _, kind := range p.kinds {
			if referred := referredKind(kind); referred != "" {
				isLinked[kind], isLinked[referred] = true, true
			}
		}
	}
	for _, p := range pieces {
		if slices.ContainsFunc(p.kinds, func(kind string) bool { return isLinked[kind] }) {
			linked = append(linked, p)
		} else {
			free = append(free, p)
		}
	}
	return slices.AppendSeq([][]piece{linked}, slices.Chunk(free, size))
}

// split cuts where kustomize does, and keeps each separator with what follows it.
func split(file, text string) (pieces []piece) {
	for text != "" {
		end := len(text)
		if i := strings.Index(text, "\n---"); i >= 0 {
			end = i + 1
		}
		p := piece{file: file, text: text[:end]}
		roots, _ := document.Parse(file, []byte(p.text)) // kustomize reports what does not parse alone
		for _, root := range roots {
			p.kinds = append(p.kinds, kindsIn(root)...)
		}
		pieces, text = append(pieces, p), text[end:]
	}
	return pieces
}

// kindsIn looks inside Lists.
func kindsIn(node *yaml.Node) []string {
	kinds := []string{document.Text(node, "kind")}
	if items := document.Find(node, "items").Node; items != nil {
		node = items
	}
	if node.Kind == yaml.SequenceNode {
		for _, item := range node.Content {
			kinds = append(kinds, kindsIn(item)...)
		}
	}
	return kinds
}

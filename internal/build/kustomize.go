package build

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/hasher"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/sandbox"
)

const (
	originAnnotation = "config.kubernetes.io/origin"
	// kustomizeVersion is the command that the library in go.mod belongs to.
	kustomizeVersion = "v5.8.2"
)

var errOriginLeaked = errors.New("an origin annotation was copied into an object")

// Kustomize is the sandbox child's side of a build. The request is the overlay's
// directory, and every file comes from the parent.
func Kustomize(request []byte, ask sandbox.Ask) ([]byte, error) {
	files := newRepoFS(string(request), ask)
	if err := files.vetDir(files.overlay); err != nil {
		return json.Marshal(output{Problem: files.explain(err)})
	}
	build := files.build
	if files.separable && files.vetted[files.lookUp(files.overlay).resolved] > batchesAbove {
		build = func() ([]builtObject, error) { return files.buildInBatches(batchSize) }
	}
	objects, err := build()
	if errors.Is(err, errOriginLeaked) || err != nil && strings.Contains(err.Error(), "cannot add path annotation") {
		// A replacement copies whole annotation maps, or a manifest has annotations: [].
		// The objects matter more than their origins.
		files.trackOrigins = false
		objects, err = build()
	}
	if err != nil {
		return json.Marshal(output{Problem: files.explain(err)})
	}
	return json.Marshal(output{Objects: objects, Images: files.images})
}

func (r *repoFS) build() ([]builtObject, error) {
	if r.ownSchema {
		// A schema outlives its build, and is merged into whatever earlier builds left.
		openapi.ResetOpenAPI()
		defer openapi.ResetOpenAPI()
	}
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified // as the kustomize command has it
	built, err := krusty.MakeKustomizer(options).Run(r, path.Join(mountPoint, r.overlay))
	// kustomize passes over some read errors, and tries another reading of the path.
	if r.problem != nil {
		return nil, r.problem
	} else if err != nil {
		return nil, err
	}
	return r.export(built)
}

func (r *repoFS) export(built resmap.ResMap) ([]builtObject, error) {
	added := r.trackOrigins && !r.wantsOrigins
	objects := make([]builtObject, 0, built.Size())
	for _, res := range built.Resources() {
		origin := r.originOf(res)
		if added {
			if err := res.SetOrigin(nil); err != nil {
				return nil, err
			}
		}
		// As a library, kustomize does not know its version, and "(devel)" is not a valid label.
		if labels := res.GetLabels(); labels[konfig.ManagedbyLabelKey] == "kustomize-(devel)" {
			labels[konfig.ManagedbyLabelKey] = "kustomize-" + kustomizeVersion
			if err := res.SetLabels(labels); err != nil {
				return nil, err
			}
		}
		content, err := res.MarshalJSON()
		if err != nil {
			return nil, unrepresentable(res, origin, err)
		}
		if added && bytes.Contains(content, []byte(`"`+originAnnotation+`":`)) {
			return nil, errOriginLeaked
		}
		objects = append(objects, builtObject{Content: content, Origin: origin, Generated: hasHashedName(res), id: identify(res)})
	}
	return objects, nil
}

func (r *repoFS) originOf(res *resource.Resource) string {
	origin, err := res.GetOrigin()
	if err != nil || origin == nil || origin.Path+origin.ConfiguredIn == "" {
		return r.overlay
	}
	return path.Join(r.overlay, origin.Path+origin.ConfiguredIn)
}

// identify is equal for the objects that kustomize would refuse as duplicates.
func identify(res *resource.Resource) string {
	id := res.CurId()
	id.Namespace = id.EffectiveNamespace()
	return id.String()
}

func hasHashedName(res *resource.Resource) bool {
	if !slices.Contains([]string{"ConfigMap", "Secret"}, res.GetKind()) {
		return false
	}
	hash, err := (&hasher.Hasher{}).Hash(&res.RNode)
	return err == nil && strings.HasSuffix(res.GetName(), "-"+hash)
}

// NameHash returns the suffix that kustomize gives a generated ConfigMap or Secret.
func NameHash(fields object.Fields) (string, error) {
	node, err := kyaml.FromMap(fields)
	if err != nil {
		return "", err
	}
	return (&hasher.Hasher{}).Hash(node)
}

// unrepresentable explains an object that is YAML but cannot be JSON.
func unrepresentable(res *resource.Resource, origin string, err error) error {
	name := res.GetKind() + "/" + res.GetName()
	if key := findNonStringKey(res.YNode()); key != nil {
		return document.Problemf(origin, 0, "%s: the key %s is not a string; write it as %q", name, key.Value, key.Value)
	}
	return fmt.Errorf("%s: %s: %w", origin, name, err)
}

func findNonStringKey(node *yaml.Node) *yaml.Node {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.ShortTag() != "!!str" {
			return child
		}
		if key := findNonStringKey(child); key != nil {
			return key
		}
	}
	return nil
}

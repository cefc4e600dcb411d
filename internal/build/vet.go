package build

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/fleetloop/fleetloop/internal/document"
)

const maxObjects = 30_000

// remotePattern matches what kustomize would download, or hand to the git program.
var remotePattern = regexp.MustCompile(`(?i)^(git::)?([a-z][a-z0-9+.-]*://|github\.com[/:]|[a-z][a-z0-9_.-]*@[^/]*:)`)

// A reference is a path that a kustomization names.
type reference struct {
	field, path string
	use         use
}

type use int

const (
	asManifests use = iota // YAML objects, or a directory with a kustomization
	asYAML
	asLines // an env file
	asData  // any bytes
)

// vetDir checks a kustomization and all that it refers to before kustomize runs.
// kustomize would half read some files, and its errors name no line.
func (r *repoFS) vetDir(dir string) error {
	file := r.kustomizationIn(dir)
	if file == "" {
		return document.Problemf(dir, 0, "the directory has no kustomization.yaml; add one that lists its resources")
	}
	dir = r.lookUp(dir).resolved
	if _, seen := r.vetted[dir]; seen {
		return nil
	}
	r.vetted[dir] = 0
	k, root, err := parseKustomization(file, []byte(r.lookUp(file).content))
	if err != nil {
		return err
	}
	r.note(k, file)
	if err := r.vetInlinePatches(root).In(file, root); err != nil {
		return err
	}
	for _, ref := range references(k) {
		if cause, err := r.vetReference(dir, ref); err != nil {
			return err
		} else if cause != "" {
			return document.Faults{{Path: ref.field, Message: cause}}.In(file, root)
		}
		// Counted before the build, whose time grows with the square of this. Even an
		// empty base counts, since bases that each name the next twice multiply.
		if ref.use == asManifests {
			r.vetted[dir] += max(1, r.vetted[r.lookUp(path.Join(dir, ref.path)).resolved])
		}
		if r.vetted[dir] > maxObjects {
			return document.Problemf(file, 0, "it brings more than %d objects, the limit for one cluster; split them over several fleets", maxObjects)
		}
	}
	return nil
}

// note records what the rest of the build needs to know of a kustomization.
func (r *repoFS) note(k *types.Kustomization, file string) {
	r.separable = r.separable && isSeparable(*k)
	r.ownSchema = r.ownSchema || len(k.OpenAPI) > 0
	if file == r.kustomizationIn(r.overlay) {
		r.wantsOrigins = slices.Contains(k.BuildMetadata, types.OriginAnnotations)
	}
	for _, image := range k.Images {
		r.images = append(r.images, Image{Image: image, File: file})
	}
	for _, generator := range k.SecretGenerator {
		r.noteAssignments(generator.LiteralSources)
	}
}

// vetInlinePatches finds the faults that kustomize would report by quoting the patch.
func (r *repoFS) vetInlinePatches(root *yaml.Node) (faults document.Faults) {
	for _, pattern := range []string{"patches[%d].patch", "patchesJson6902[%d].patch", "patchesStrategicMerge[%d]"} {
		list, _, _ := strings.Cut(pattern, "[")
		for i := 0; document.Find(root, fmt.Sprintf("%s[%d]", list, i)).Node != nil; i++ {
			field := fmt.Sprintf(pattern, i)
			roots, err := document.Parse("the patch", []byte(document.Text(root, field)))
			if err != nil {
				faults.Addf(field, "%v", err)
			}
			for _, patch := range roots {
				r.noteSecret(patch)
			}
		}
	}
	return faults
}

var unknownField = regexp.MustCompile(`unknown field "([^"]*)"`)

func parseKustomization(file string, text []byte) (*types.Kustomization, *yaml.Node, error) {
	roots, err := document.Parse(file, text)
	if err != nil {
		return nil, nil, err
	} else if len(roots) > 1 {
		return nil, nil, document.Problemf(file, roots[1].Line, "a second document, which kustomize would ignore; merge it into the first or remove it")
	}
	k := &types.Kustomization{}
	if err := k.Unmarshal(text); err != nil {
		if match := unknownField.FindStringSubmatch(err.Error()); match != nil {
			return nil, nil, document.Problemf(file, lineOfKey(roots[0], match[1]), "%s in a kustomization; check its spelling and indentation", match[0])
		}
		return nil, nil, document.Problemf(file, 0, "%v", err)
	}
	switch {
	case k.CheckEmpty() != nil:
		return nil, nil, document.Problemf(file, 0, "the kustomization is empty; list its resources, or write resources: [] if there are none")
	case len(k.HelmCharts)+len(k.HelmChartInflationGenerator) > 0:
		return nil, nil, document.Problemf(file, lineOfKey(roots[0], "helmCharts"), "this version does not support Helm charts; commit the output of helm template instead")
	}
	return k, roots[0], nil
}

func lineOfKey(node *yaml.Node, key string) int {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.Value == key {
			return child.Line
		}
		if line := lineOfKey(child, key); line > 0 {
			return line
		}
	}
	return 0
}

//nolint:staticcheck // the deprecated fields still build
func references(k *types.Kustomization) []reference {
	var refs []reference
	list := func(field string, paths []string, as use) {
		for i, name := range paths {
			// Some lists take inline YAML as well as paths.
			if !strings.Contains(name, "\n") && !strings.Contains(name, ": ") && !strings.HasPrefix(name, "{") {
				refs = append(refs, reference{fmt.Sprintf("%s[%d]", field, i), name, as})
			}
		}
	}
	one := func(field, name string, as use) {
		if name != "" {
			refs = append(refs, reference{field, name, as})
		}
	}
	generator := func(field string, args types.GeneratorArgs) {
		for i, source := range args.FileSources {
			one(fmt.Sprintf("%s.files[%d]", field, i), source[strings.Index(source, "=")+1:], asData)
		}
		list(field+".envs", args.EnvSources, asLines)
		one(field+".env", args.EnvSource, asLines)
	}
	list("resources", k.Resources, asManifests)
	list("bases", k.Bases, asManifests)
	list("components", k.Components, asManifests)
	list("generators", k.Generators, asManifests)
	list("transformers", k.Transformers, asManifests)
	list("validators", k.Validators, asManifests)
	list("configurations", k.Configurations, asYAML)
	list("crds", k.Crds, asData)
	one("openapi.path", k.OpenAPI["path"], asData)
	var mergePatches []string
	for _, patch := range k.PatchesStrategicMerge {
		mergePatches = append(mergePatches, string(patch))
	}
	list("patchesStrategicMerge", mergePatches, asYAML)
	for i, patch := range k.Patches {
		one(fmt.Sprintf("patches[%d].path", i), patch.Path, asYAML)
	}
	for i, patch := range k.PatchesJson6902 {
		one(fmt.Sprintf("patchesJson6902[%d].path", i), patch.Path, asYAML)
	}
	for i, replacement := range k.Replacements {
		one(fmt.Sprintf("replacements[%d].path", i), replacement.Path, asYAML)
	}
	for i, args := range k.ConfigMapGenerator {
		generator(fmt.Sprintf("configMapGenerator[%d]", i), args.GeneratorArgs)
	}
	for i, args := range k.SecretGenerator {
		generator(fmt.Sprintf("secretGenerator[%d]", i), args.GeneratorArgs)
	}
	return refs
}

// vetReference returns what is wrong with the reference, or an error from what it leads to.
func (r *repoFS) vetReference(dir string, ref reference) (cause string, err error) {
	if remotePattern.MatchString(ref.path) {
		// Not quoted: a URL may hold a token.
		return "this version does not fetch remote bases or files; copy them into the repository", nil
	} else if path.IsAbs(ref.path) {
		return fmt.Sprintf("%s is an absolute path; make it relative to this file", ref.path), nil
	}
	name := path.Join(dir, ref.path)
	found := r.lookUp(name)
	switch {
	case found.kind == missing && strings.Contains(ref.path, `\`):
		return fmt.Sprintf("%s does not exist; write paths with /", ref.path), nil
	case found.kind == missing:
		return fmt.Sprintf("%s does not exist; check the path and its letter case, and that the file is committed", ref.path), nil
	case found.kind == refused:
		return found.content, nil
	case found.kind == directory && ref.use == asManifests:
		return "", r.vetDir(found.resolved)
	case found.kind == directory:
		return fmt.Sprintf("%s is a directory; name a file", ref.path), nil
	case dir != "." && !strings.HasPrefix(name, dir+"/"):
		return fmt.Sprintf("%s is outside %s, and kustomize reads only files in or below a kustomization's directory; move it, or list its directory as a base", name, dir), nil
	}
	return "", r.vetFile(found, ref)
}

func (r *repoFS) vetFile(found entry, ref reference) error {
	switch ref.use {
	case asData:
		return nil
	case asLines:
		if strings.HasPrefix(ref.field, "secretGenerator") {
			r.noteAssignments(strings.Split(found.content, "\n"))
		}
		return document.CheckText(found.resolved, []byte(found.content))
	default:
		roots, err := document.Parse(found.resolved, []byte(found.content))
		if _, seen := r.vetted[found.resolved]; !seen && ref.use == asManifests {
			r.manifests = append(r.manifests, found.resolved)
		}
		r.vetted[found.resolved] = len(roots)
		for _, root := range roots {
			if items := document.Find(root, "items").Node; items != nil && len(items.Content) > 0 {
				r.vetted[found.resolved] += len(items.Content) - 1
			}
			r.noteSecret(root)
			if ref.use == asManifests && err == nil {
				err = vetManifest(found.resolved, root)
			}
		}
		return err
	}
}

func vetManifest(file string, root *yaml.Node) error {
	if root.Kind == yaml.SequenceNode || root.Kind == yaml.MappingNode && len(root.Content) == 0 {
		return nil // kustomize has its own readings of these
	}
	kind := document.Text(root, "kind")
	switch {
	case kind == "":
		return document.Problemf(file, root.Line, "the document has no kind, so it is not a Kubernetes object; add one, or take the file out of the kustomization")
	case !strings.HasSuffix(kind, "List") && document.Text(root, "metadata.name") == "":
		return document.Problemf(file, root.Line, "the %s has no metadata.name; add one", kind)
	}
	// kustomize crashes on these.
	for _, marks := range []string{"metadata.labels", "metadata.annotations"} {
		if place := document.Find(root, marks); place.Node != nil && place.Node.Kind == yaml.SequenceNode && len(place.Node.Content) > 0 {
			return document.Problemf(file, place.Line, "%s is a list; write name: value pairs, without dashes", marks)
		}
	}
	return nil
}

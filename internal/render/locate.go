package render

import (
	"errors"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/object"
)

// A build keeps no line numbers, so a fault is looked for again in the files.

// locate places each fault of a built object in the file that wrote the value:
// the object's own, or a patch.
func (r *rendering) locate(o object.Object, built *yaml.Node, faults document.Faults) error {
	var problems []error
	for _, fault := range faults {
		problem := document.Problemf(o.Origin, 0, "%s: %s", o.ID, fault)
		value, best := document.Text(built, fault.Path), -1
		for _, file := range r.candidates(o) {
			for _, root := range r.documents(file, o.ID) {
				place := document.Find(root, fault.Path)
				score := place.Depth
				if place.Node != nil && place.Node.Value == value {
					score++
				}
				if score > best {
					problem.File, problem.Line, best = file, place.Line, score
				}
			}
		}
		problems = append(problems, problem)
	}
	return errors.Join(problems...)
}

// variableProblem names the first line that has the placeholder.
func (r *rendering) variableProblem(o object.Object, err error) error {
	var variable *variableError
	if errors.As(err, &variable) {
		for _, file := range r.nearest(o) {
			text, _ := r.tree.Files.ReadFile(file)
			if before, _, found := strings.Cut(strings.ReplaceAll(string(text), "$"+opening, ""), variable.placeholder); found {
				return document.Problemf(file, strings.Count(before, "\n")+1, "%s: %v", o.ID, err)
			}
		}
	}
	return problemf(o, "%v", err)
}

// nearest lists the build's files from the object's own outwards: its
// kustomization, that one's other files, and then the rest.
func (r *rendering) nearest(o object.Object) []string {
	distance := func(file string) int {
		switch beside := strings.HasPrefix(o.Origin, path.Dir(file)+"/"); {
		case beside && strings.HasPrefix(strings.ToLower(path.Base(file)), "kustomization"):
			return 0
		case beside:
			return 1
		default:
			return 2
		}
	}
	files := r.built.Files()
	slices.SortStableFunc(files, func(a, b string) int { return distance(a) - distance(b) })
	return append([]string{o.Origin}, files...)
}

func (r *rendering) candidates(o object.Object) []string {
	return slices.DeleteFunc(r.nearest(o), func(file string) bool {
		return !slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(file))
	})
}

// documents returns those in file that could have become id, with a prefix or suffix added.
func (r *rendering) documents(file string, id object.ID) []*yaml.Node {
	text, _ := r.tree.Files.ReadFile(file)
	roots, _ := document.Parse(file, text) // a file that is not YAML holds no candidate
	roots = slices.DeleteFunc(roots, func(root *yaml.Node) bool {
		name := document.Text(root, "metadata.name")
		return document.Text(root, "kind") != id.Kind || !strings.Contains(id.Name, name) && !strings.Contains(name, opening)
	})
	// The longest name is the likeliest.
	slices.SortStableFunc(roots, func(a, b *yaml.Node) int {
		return len(document.Text(b, "metadata.name")) - len(document.Text(a, "metadata.name"))
	})
	return roots
}

// Package document reads the YAML that people write: it refuses text that a
// parser would half read, decodes strictly, and says where each problem is.
package document

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A Problem is a fault in a file. The same file always gives the same problem,
// so callers do not retry it.
type Problem struct {
	File    string
	Line    int // 0 when unknown
	Message string
}

// Problemf describes a fault at a line of a file.
func Problemf(file string, line int, format string, args ...any) *Problem {
	return &Problem{File: file, Line: line, Message: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string {
	switch {
	case p.File == "":
		return p.Message
	case p.Line == 0:
		return p.File + ": " + p.Message
	}
	return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
}

// Split returns the single errors inside one made by errors.Join.
func Split(err error) []error {
	if err == nil {
		return nil
	}
	joined, ok := err.(interface{ Unwrap() []error }) //nolint:errorlint // a wrapped list is one error
	if !ok {
		return []error{err}
	}
	var all []error
	for _, part := range joined.Unwrap() {
		all = append(all, Split(part)...)
	}
	return all
}

// A Fault is a bad value, known by its path, such as spec.tolerations.add[0].effect.
type Fault struct {
	Path    string
	Message string
}

// Faults collects what is wrong with one document.
type Faults []Fault

// Addf records a fault at path.
func (f *Faults) Addf(path, format string, args ...any) {
	*f = append(*f, Fault{Path: path, Message: fmt.Sprintf(format, args...)})
}

func (f Fault) String() string {
	if f.Path == "" {
		return f.Message
	}
	return f.Path + ": " + f.Message
}

// In places each fault at its line of root, and returns nil if there are none.
func (f Faults) In(file string, root *yaml.Node) error {
	var problems []error
	for _, fault := range f {
		problems = append(problems, &Problem{File: file, Line: Find(root, fault.Path).Line, Message: fault.String()})
	}
	return errors.Join(problems...)
}

// A Place is where a path leads in a document.
type Place struct {
	Node  *yaml.Node // nil unless the whole path exists
	Line  int        // of the deepest part that exists
	Depth int        // how many parts exist
}

// Find follows path from root as far as it goes.
func Find(root *yaml.Node, path string) Place {
	if root == nil {
		return Place{}
	}
	place := Place{Node: root, Line: root.Line}
	for path != "" {
		next, line, rest := step(resolve(place.Node), path)
		if next == nil {
			place.Node = nil
			return place
		}
		place = Place{Node: resolve(next), Line: cmp.Or(line, place.Line), Depth: place.Depth + 1}
		path = strings.TrimPrefix(rest, ".")
	}
	return place
}

// Text returns the scalar at path, or "".
func Text(root *yaml.Node, path string) string {
	if node := Find(root, path).Node; node != nil {
		return node.Value
	}
	return ""
}

func step(node *yaml.Node, path string) (next *yaml.Node, line int, rest string) {
	if index, ok := strings.CutPrefix(path, "["); ok && node.Kind == yaml.SequenceNode {
		index, rest, _ = strings.Cut(index, "]")
		if i, err := strconv.Atoi(index); err == nil && i >= 0 && i < len(node.Content) {
			return node.Content[i], node.Content[i].Line, rest
		}
	}
	// Keys such as labels hold dots themselves, so the longest one that fits wins.
	for _, pair := range Pairs(node) {
		after, ok := strings.CutPrefix(path, pair.Key.Value)
		if ok && (after == "" || after[0] == '.' || after[0] == '[') && (next == nil || len(after) < len(rest)) {
			next, line, rest = pair.Value, pair.Key.Line, after
		}
	}
	return next, line, rest
}

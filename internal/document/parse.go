package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxAliasNodes bounds the values that aliases may add to one file.
const maxAliasNodes = 200_000

// Parse returns the root of every document in a file that is not empty.
// It refuses what kustomize or a YAML parser would read only in part.
func Parse(file string, text []byte) ([]*yaml.Node, error) {
	if err := CheckText(file, text); err != nil {
		return nil, err
	}
	var roots []*yaml.Node
	check := checker{file: file, sizes: map[*yaml.Node]int{}}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, syntaxProblem(file, text, err)
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		if _, err := check.walk(document.Content[0]); err != nil {
			return nil, err
		}
		roots = append(roots, document.Content[0])
	}
}

// CheckText refuses encodings and line ends under which kustomize silently
// loses every document after the first.
func CheckText(file string, text []byte) error {
	if bytes.IndexByte(text, 0) >= 0 {
		return Problemf(file, 0, "the file is UTF-16 or binary; save it as UTF-8")
	}
	for i, c := range text {
		if c == '\r' && i+1 < len(text) && text[i+1] != '\n' {
			return Problemf(file, bytes.Count(text[:i], []byte("\n"))+1, "a line ends in a bare carriage return; save the file with LF or CRLF line ends")
		}
	}
	return nil
}

// noBreakSpace comes with text pasted from a web page, and looks like a space.
const noBreakSpace = '\u00a0'

var syntaxLine = regexp.MustCompile(`^line (\d+): `)

func syntaxProblem(file string, text []byte, err error) *Problem {
	problem := &Problem{File: file, Message: strings.TrimPrefix(err.Error(), "yaml: ")}
	if match := syntaxLine.FindStringSubmatch(problem.Message); match != nil {
		problem.Line, _ = strconv.Atoi(match[1])
		problem.Message = problem.Message[len(match[0]):]
	}
	switch {
	case strings.Contains(problem.Message, "UTF-8"):
		problem.Message = "the file is not UTF-8; save it as UTF-8"
	case strings.HasPrefix(problem.Message, "unknown anchor"):
		// The name may be an unquoted password that starts with a star.
		problem.Message = "invalid YAML: an alias has no anchor; quote a value that starts with *"
	case strings.Contains(problem.Message, "cannot start any token"):
		problem.Message = "invalid YAML: " + problem.Message + "; indent with spaces, not tabs, and quote a value that starts with @, % or `"
	case bytes.ContainsRune(text, noBreakSpace):
		line := bytes.Count(text[:bytes.IndexRune(text, noBreakSpace)], []byte("\n")) + 1
		problem.Message = fmt.Sprintf("invalid YAML: %s; line %d has a no-break space, which YAML does not take for a space", problem.Message, line)
	default:
		problem.Message = "invalid YAML: " + problem.Message
	}
	return problem
}

// A checker finds duplicate keys and runaway aliases without expanding anything.
type checker struct {
	file    string
	sizes   map[*yaml.Node]int // of finished anchors, expanded
	aliased int
}

func (c *checker) walk(node *yaml.Node) (size int, err error) {
	if node.Kind == yaml.AliasNode {
		size, finished := c.sizes[node.Alias]
		if !finished {
			return 0, Problemf(c.file, node.Line, "the anchor %q contains itself; remove the alias", node.Value)
		}
		if c.aliased += size; c.aliased > maxAliasNodes {
			return 0, Problemf(c.file, node.Line, "aliases expand to more than %d values, the limit; nest them less deeply", maxAliasNodes)
		}
		return size, nil
	}
	if node.Kind == yaml.MappingNode {
		if err := c.checkKeys(node); err != nil {
			return 0, err
		}
	}
	size = 1
	for _, child := range node.Content {
		childSize, err := c.walk(child)
		if err != nil {
			return 0, err
		}
		size += childSize
	}
	if node.Anchor != "" {
		c.sizes[node] = size
	}
	return size, nil
}

func (c *checker) checkKeys(mapping *yaml.Node) error {
	lines := make(map[string]int, len(mapping.Content)/2)
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		if key.Kind != yaml.ScalarNode {
			continue
		}
		if first, seen := lines[key.Value]; seen {
			return Problemf(c.file, key.Line, "duplicate key %q, first on line %d; keep one, or put --- between two objects", key.Value, first)
		}
		lines[key.Value] = key.Line
	}
	return nil
}

// A Pair is one entry of a mapping.
type Pair struct{ Key, Value *yaml.Node }

// Pairs lists a mapping's entries with aliases and << merges resolved.
func Pairs(node *yaml.Node) []Pair {
	if node = resolve(node); node == nil || node.Kind != yaml.MappingNode {
		return nil
	}
	var own, merged []Pair
	for i := 0; i < len(node.Content); i += 2 {
		key, value := resolve(node.Content[i]), resolve(node.Content[i+1])
		switch {
		case key.Tag != "!!merge":
			own = append(own, Pair{key, value})
		case value.Kind == yaml.SequenceNode:
			for _, item := range value.Content {
				merged = append(merged, Pairs(item)...)
			}
		default:
			merged = append(merged, Pairs(value)...)
		}
	}
	if merged == nil {
		return own
	}
	var pairs []Pair
	seen := map[string]bool{}
	for _, pair := range append(own, merged...) {
		if !seen[pair.Key.Value] {
			seen[pair.Key.Value] = true
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

func resolve(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

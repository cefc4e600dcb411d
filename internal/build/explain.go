package build

import (
	"errors"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/object"
)

var (
	// kustomize wraps an error once for each base on the way to it.
	innermostBase = regexp.MustCompile(`(?s)^.*accumulation of path '` + mountPoint + `/?([^']*)': `)
	boilerplate   = regexp.MustCompile(`(?s)^(accumulating (resources|components): )+(accumulation err='.*?must resolve to a file': )?`)
	// When a file fails, it tries the path as a directory and reports that too.
	notADirectory = regexp.MustCompile(`(?s)^accumulation err='(?:accumulating resources from )?(.*)': must build at directory.*$`)
	// It also quotes whole patches and lists of literals, which may hold Secret values.
	quotedInput = regexp.MustCompile(`(?s)\[patch: ".*"\]|literal sources \[.*\]|from \[.*\]|\{".*\}|map\[.*\]|with config: \x60.*\x60`)
)

// explain turns an error into a problem with the file that is most to blame.
func (r *repoFS) explain(err error) *document.Problem {
	var problem *document.Problem
	if errors.As(err, &problem) {
		return problem
	}
	dir, text := r.overlay, err.Error()
	if match := innermostBase.FindStringSubmatch(text); match != nil {
		dir, text = match[1], text[len(match[0]):]
	}
	text = notADirectory.ReplaceAllString(boilerplate.ReplaceAllString(text, ""), "$1")
	if len(r.secretValues) > 0 || strings.Contains(text, "Secret") {
		text = quotedInput.ReplaceAllString(text, "[...]")
	}
	text = strings.ReplaceAll(object.Mask(text, r.secretValues), mountPoint+"/", "")
	return document.Problemf(r.kustomizationIn(dir), 0, "%s", strings.Join(strings.Fields(text), " "))
}

// noteAssignments remembers the values of NAME=value lines, and malformed lines whole.
func (r *repoFS) noteAssignments(lines []string) {
	for _, line := range lines {
		r.secretValues = append(r.secretValues, strings.TrimSpace(line[strings.Index(line, "=")+1:]))
	}
}

func (r *repoFS) noteSecret(root *yaml.Node) {
	if document.Text(root, "kind") != "Secret" {
		return
	}
	for _, field := range []string{"data", "stringData"} {
		for _, pair := range document.Pairs(document.Find(root, field).Node) {
			r.secretValues = append(r.secretValues, pair.Value.Value)
		}
	}
}

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	yamlnode "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/script"
)

// The files that interpret reads.

// readDocuments opens up a List, as kubectl get prints one, and a plain sequence.
func readDocuments(file string) (documents []*yamlnode.Node, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	roots, err := document.Parse(file, text)
	for _, root := range roots {
		if items := document.Find(root, "items").Node; items != nil && document.Text(root, "kind") == "List" {
			root = items
		}
		if root.Kind == yamlnode.SequenceNode {
			documents = append(documents, root.Content...)
		} else {
			documents = append(documents, root)
		}
	}
	return documents, err
}

// toJSON reads scalars as kubectl and karmadactl do.
func toJSON(node *yamlnode.Node) ([]byte, error) {
	text, err := yamlnode.Marshal(node)
	if err != nil {
		return nil, err
	}
	return yaml.YAMLToJSON(text)
}

func readRules(ctx context.Context, runner *script.Runner, files []string) (all []interpret.Rule, err error) {
	var problems []error
	for _, file := range files {
		roots, err := readDocuments(file)
		if err != nil {
			return nil, err
		}
		hasRules := false
		for _, root := range roots {
			if !interpret.IsRule(object.IDOf(object.Fields{"apiVersion": document.Text(root, "apiVersion"), "kind": document.Text(root, "kind")})) {
				continue
			}
			rules, faults, err := interpret.Load(ctx, runner, root, file)
			hasRules, all, problems = true, append(all, rules...), append(problems, err, faults.In(file, root))
		}
		if !hasRules {
			return nil, fmt.Errorf("%s has no ResourceInterpreterCustomization and no HealthCheck", file)
		}
	}
	return all, errors.Join(problems...)
}

// readObject returns nil if no file is named.
func readObject(file string) (object.Fields, error) {
	if file == "" {
		return nil, nil
	}
	roots, err := readDocuments(file)
	if err != nil {
		return nil, err
	} else if len(roots) != 1 {
		return nil, fmt.Errorf("%s has %s; give a file with one", file, count(len(roots), "object"))
	}
	text, err := toJSON(roots[0])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	fields, err := object.Parse(text)
	if err != nil || object.String(fields, "kind") == "" {
		return nil, fmt.Errorf("%s is not a Kubernetes object; it needs apiVersion and kind", file)
	}
	return fields, nil
}

func readStatusItems(file string) (items []interpret.StatusItem, err error) {
	if file == "" {
		return nil, nil
	}
	roots, err := readDocuments(file)
	if err != nil {
		return nil, err
	}
	items = []interpret.StatusItem{}
	for _, root := range roots {
		var item interpret.StatusItem
		text, err := toJSON(root)
		if err := errors.Join(err, json.Unmarshal(text, &item)); err != nil {
			return nil, fmt.Errorf("%s:%d: an item has clusterName and status: %w", file, root.Line, err)
		}
		items = append(items, item)
	}
	return items, nil
}

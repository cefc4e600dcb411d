package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/script"
)

// The files that interpret reads.

func readInput(cmd *cobra.Command, file string) ([]byte, error) {
	if file == "-" {
		return io.ReadAll(cmd.InOrStdin())
	}
	return os.ReadFile(file)
}

// yamlFilesIn returns the name itself unless it is a directory.
func yamlFilesIn(name string) (files []string) {
	entries, err := os.ReadDir(name)
	if err != nil {
		return []string{name}
	}
	for _, entry := range entries {
		if slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name())) {
			files = append(files, filepath.Join(name, entry.Name()))
		}
	}
	return files
}

func readRules(cmd *cobra.Command, runner *script.Runner, names []string) (all []interpret.Rule, err error) {
	var problems []error
	for _, name := range names {
		hasRules := false
		for _, file := range yamlFilesIn(name) {
			text, err := readInput(cmd, file)
			if err != nil {
				return nil, err
			}
			roots, err := document.Parse(file, text)
			if err != nil {
				return nil, err
			}
			for _, root := range roots {
				if interpret.IsRule(object.IDOf(object.Fields{"apiVersion": document.Text(root, "apiVersion"), "kind": document.Text(root, "kind")})) {
					rules, faults, err := interpret.Load(cmd.Context(), runner, root, file)
					hasRules, all, problems = true, append(all, rules...), append(problems, err, faults.In(file, root))
				}
			}
		}
		if !hasRules {
			return nil, fmt.Errorf("%s has no ResourceInterpreterCustomization and no HealthCheck", name)
		}
	}
	return all, errors.Join(problems...)
}

// readValues returns a file's documents, or the items of its list, as JSON. It
// reads them as karmadactl and Argo CD do, so that their test files work.
func readValues(cmd *cobra.Command, file string) (values []json.RawMessage, err error) {
	text, err := readInput(cmd, file)
	if err != nil {
		return nil, err
	} else if err := document.CheckText(file, text); err != nil {
		return nil, err
	}
	for documents := kyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		value, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return values, nil
		} else if err == nil {
			value, err = yaml.YAMLToJSON(value)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		var items []json.RawMessage // an empty document is a list of none
		if json.Unmarshal(value, &items) != nil {
			items = []json.RawMessage{value}
		}
		values = append(values, items...)
	}
}

// readObject returns nil if no file is named.
func readObject(cmd *cobra.Command, file string) (object.Fields, error) {
	if file == "" {
		return nil, nil
	}
	values, err := readValues(cmd, file)
	if err != nil {
		return nil, err
	} else if len(values) != 1 {
		return nil, fmt.Errorf("%s has %s; give a file with one", file, count(len(values), "object"))
	}
	fields, err := object.Parse(values[0])
	if kind := object.String(fields, "kind"); err != nil || kind == "" || kind == "List" {
		return nil, fmt.Errorf("%s is not one Kubernetes object with an apiVersion and a kind", file)
	}
	return fields, nil
}

func readStatusItems(cmd *cobra.Command, file string) ([]interpret.StatusItem, error) {
	if file == "" {
		return nil, nil
	}
	values, err := readValues(cmd, file)
	items := make([]interpret.StatusItem, len(values))
	for i, value := range values {
		if err := json.Unmarshal(value, &items[i]); err != nil {
			return nil, fmt.Errorf("%s: item %d must have clusterName and status: %w", file, i+1, err)
		}
	}
	return items, err
}

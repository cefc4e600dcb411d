// Package lab starts the real parts that the tests and the demo run against:
// etcd, API servers, Git servers and proxies, all on loopback.
package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// Root returns the top of the checkout that the working directory is in.
func Root() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("the working directory is not in the fleetloop checkout (%w)", err)
}

// Tool returns the path of a program in $KUBEBUILDER_ASSETS, or else in .tools/bin.
func Tool(name string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	for _, dir := range []string{os.Getenv("KUBEBUILDER_ASSETS"), filepath.Join(root, ".tools", "bin")} {
		if _, err := os.Stat(filepath.Join(dir, name)); dir != "" && err == nil {
			return filepath.Abs(filepath.Join(dir, name))
		}
	}
	return "", fmt.Errorf("%s is not installed; run make tools", name)
}

// Need returns a tool's path. Without it the test is skipped, or fails if CI is true.
func Need(t testing.TB, name string) string {
	t.Helper()
	path, err := Tool(name)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return path
}

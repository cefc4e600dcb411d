package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/fleetloop/fleetloop/internal/build"
	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/source"
)

// A workdir is a fleet as it is on disk.
type workdir struct {
	*fleet.Fleet
	tree *build.Tree
}

// openWorkdir takes a command's optional DIR argument.
func openWorkdir(args []string) (*workdir, error) {
	dir := "."
	if len(args) > 0 {
		dir = args[0]
	}
	if info, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory; give the one that holds clusters/", dir)
	}
	files, within, err := source.Dir(dir)
	if err != nil {
		return nil, err
	}
	loaded, err := fleet.Load(files, within)
	if problem := new(document.Problem); err != nil && !errors.As(err, &problem) {
		err = &document.Problem{Message: err.Error()}
	}
	return &workdir{Fleet: loaded, tree: build.NewTree(files)}, err
}

// pick returns the named clusters, or all of them.
func (w *workdir) pick(names []string) ([]*fleet.Cluster, error) {
	if len(names) == 0 {
		return w.Clusters, nil
	}
	var picked []*fleet.Cluster
	for _, name := range names {
		cluster := w.Cluster(name)
		if cluster == nil {
			return nil, fmt.Errorf("there is no cluster %q; the fleet has %s", name, w.names())
		}
		picked = append(picked, cluster)
	}
	return picked, nil
}

func (w *workdir) names() string {
	var names []string
	for _, cluster := range w.Clusters {
		names = append(names, cluster.Name)
	}
	return abridge(names)
}

// abridge names the first few.
func abridge(names []string) string {
	const shown = 5
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > shown:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// forEach returns do's result for each cluster, in order, with at most limit running at once.
func forEach[T any](ctx context.Context, clusters []*fleet.Cluster, limit int, do func(*fleet.Cluster) T) ([]T, error) {
	results := make([]T, len(clusters))
	var group errgroup.Group
	group.SetLimit(limit)
	for i, cluster := range clusters {
		group.Go(func() error {
			if ctx.Err() == nil {
				results[i] = do(cluster)
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	return results, err
}

func writeJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

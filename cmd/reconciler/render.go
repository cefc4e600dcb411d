package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/render"
)

func renderCommand() *cobra.Command {
	var names []string
	var out string
	cmd := &cobra.Command{
		Use:   "render [DIR] --cluster NAME",
		Short: "Print a cluster's final objects as YAML",
		Long: `Build a cluster's overlay from the files on disk, replace its variables and apply
its policies. No cluster is needed. Like kustomize build, it prints Secrets whole.`,
		Example: `  reconciler render fleet-example --cluster edge-1
  reconciler render fleet-example --out /tmp/rendered`,
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().StringSliceVar(&names, "cluster", nil, "the `name` of the cluster to render")
	cmd.Flags().StringVar(&out, "out", "", "write <cluster>.yaml into this `directory`, for every cluster or those named")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := openWorkdir(args)
		if err != nil {
			return asFinding(err)
		} else if out == "" && len(names) != 1 {
			return fmt.Errorf("name one cluster with --cluster (the fleet has %s), or write them all with --out", dir.names())
		}
		clusters, err := dir.pick(names)
		if err != nil {
			return err
		}
		renderer := newRenderer()
		defer renderer.Close()
		if out != "" {
			return asFinding(renderInto(cmd, out, renderer, dir, clusters))
		}
		text, err := renderYAML(cmd.Context(), renderer, dir, clusters[0])
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return asFinding(err)
	}
	return cmd
}

func renderInto(cmd *cobra.Command, out string, renderer *render.Renderer, dir *workdir, clusters []*fleet.Cluster) error {
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	failures, err := forEach(cmd.Context(), clusters, 2*runtime.GOMAXPROCS(0), func(cluster *fleet.Cluster) error {
		text, err := renderYAML(cmd.Context(), renderer, dir, cluster)
		if err == nil {
			err = os.WriteFile(filepath.Join(out, cluster.Name+".yaml"), text, 0o600) // it may hold Secrets
		}
		var named []error
		for _, part := range document.Split(err) {
			named = append(named, fmt.Errorf("cluster %s: %w", cluster.Name, part))
		}
		return errors.Join(named...)
	})
	if err := errors.Join(append(failures, err)...); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "wrote %s to %s\n", count(len(clusters), "cluster"), out)
	return nil
}

func renderYAML(ctx context.Context, renderer *render.Renderer, dir *workdir, cluster *fleet.Cluster) ([]byte, error) {
	set, err := renderer.Render(ctx, dir.tree, cluster)
	if err != nil {
		return nil, err
	}
	documents := make([][]byte, len(set.Objects))
	for i, o := range set.Objects {
		if documents[i], err = yaml.JSONToYAML([]byte(o.JSON())); err != nil {
			return nil, fmt.Errorf("%s: %w", o.Where(), err)
		}
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

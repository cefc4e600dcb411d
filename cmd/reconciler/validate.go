package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/render"
	"github.com/fleetloop/fleetloop/internal/status"
)

const (
	severityError   = "error"
	severityWarning = "warning"
)

// A finding's cluster is empty when it is about the whole fleet.
type finding struct {
	Severity string `json:"severity"`
	Cluster  string `json:"cluster"`
	Message  string `json:"message"`
}

func validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate [DIR]",
		Short: "Find every error and warning in a fleet",
		Long: `Check fleet.yaml and each cluster.yaml, render every cluster and compile every
script, from the files on disk. No cluster is needed. Exits with 1 on an error.`,
		Example: "  reconciler validate fleet-example",
		Args:    cobra.MaximumNArgs(1),
	}
	output := addChoice(cmd, "output", "o", "the format of the findings", "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		findings, clusters, err := validate(cmd.Context(), args)
		if err != nil {
			return err
		}
		if output.value == "json" {
			err = writeJSON(cmd.OutOrStdout(), map[string][]finding{"findings": append([]finding{}, findings...)})
		} else {
			printFindings(cmd.OutOrStdout(), findings, clusters)
		}
		if err == nil && slices.ContainsFunc(findings, func(f finding) bool { return f.Severity == severityError }) {
			return found{}
		}
		return err
	}
	return cmd
}

func validate(ctx context.Context, args []string) (findings []finding, clusters int, err error) {
	dir, err := openWorkdir(args)
	if problem := new(document.Problem); errors.As(err, &problem) {
		return errorFindings("", err), 0, nil
	} else if err != nil {
		return nil, 0, err
	} else if len(dir.Clusters) == 0 {
		return errorFindings("", fleet.ErrNoClusters), 0, nil
	}
	renderer := newRenderer()
	defer renderer.Close()
	perCluster, err := forEach(ctx, dir.Clusters, 2*runtime.GOMAXPROCS(0), func(cluster *fleet.Cluster) []finding {
		return validateCluster(ctx, renderer, dir, cluster)
	})
	return slices.Concat(append(perCluster, sharedContexts(dir.Clusters))...), len(dir.Clusters), err
}

func validateCluster(ctx context.Context, renderer *render.Renderer, dir *workdir, cluster *fleet.Cluster) (findings []finding) {
	set, err := renderer.Render(ctx, dir.tree, cluster)
	if err != nil {
		return errorFindings(cluster.Name, err)
	}
	for _, o := range set.Objects {
		if _, scripted := set.Rules.Script(interpret.GetDependencies, o.GVK()); !scripted {
			continue
		} else if _, err := set.Rules.Dependencies(ctx, o.Fields()); err != nil {
			findings = append(findings, finding{severityError, cluster.Name, o.Where() + ": " + err.Error()})
		}
	}
	warnings := set.Warnings
	if len(set.Objects) == 0 {
		warnings = append(slices.Clip(warnings), cluster.Overlay+": the overlay renders no objects, so all deletions would be held")
	}
	if strings.HasPrefix(cluster.Connection.ProxyURL, "socks") && len(cluster.Connection.ProxyHeader) > 0 {
		warnings = append(slices.Clip(warnings), cluster.File+": SOCKS has no headers, so proxyHeader is not sent")
	}
	for _, warning := range warnings {
		findings = append(findings, finding{severityWarning, cluster.Name, warning})
	}
	return findings
}

// sharedContexts finds two directories that are sure to reach one API server.
func sharedContexts(clusters []*fleet.Cluster) (findings []finding) {
	first := map[[2]string]string{}
	for _, cluster := range clusters {
		route := [2]string{cluster.Connection.Context, fmt.Sprint(cluster.Connection.ProxyURL, cluster.Connection.ProxyHeader, cluster.Connection.ProxySecret)}
		if other, taken := first[route]; taken && cluster.Err == nil {
			findings = append(findings, finding{severityError, cluster.Name, fmt.Sprintf("%s: it has the same connection as the cluster %s, and only one of them could be synced; correct spec.connection", cluster.File, other)})
		} else if cluster.Err == nil {
			first[route] = cluster.Name
		}
	}
	return findings
}

func errorFindings(cluster string, err error) (findings []finding) {
	for _, part := range document.Split(err) {
		findings = append(findings, finding{severityError, cluster, part.Error()})
	}
	return findings
}

// printFindings shows once what a shared base causes on many clusters.
func printFindings(out io.Writer, findings []finding, clusters int) {
	var distinct []finding
	affected := map[finding][]string{}
	for _, f := range findings {
		same := finding{Severity: f.Severity, Message: f.Message}
		if affected[same] == nil {
			distinct = append(distinct, same)
		}
		affected[same] = append(affected[same], f.Cluster)
	}
	totals := map[string]int{}
	for _, f := range distinct {
		totals[f.Severity]++
		line := f.Severity + ": " + f.Message
		if names := abridge(affected[f]); names != "" {
			line += " [" + names + "]"
		}
		fmt.Fprintln(out, status.OneLine(line))
	}
	fmt.Fprintf(out, "%s checked: %s, %s\n", count(clusters, "cluster"), count(totals[severityError], "error"), count(totals[severityWarning], "warning"))
}

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetloop/fleetloop/internal/apply"
	"github.com/fleetloop/fleetloop/internal/loop"
	"github.com/fleetloop/fleetloop/internal/status"
)

func syncCommand() *cobra.Command {
	var (
		flags       loopFlags
		clusters    []string
		wait, adopt bool
		timeout     time.Duration
	)
	cmd := &cobra.Command{
		Use:   "sync --repo URL",
		Short: "Bring every cluster to the repo's latest commit, once",
		Long: `Fetch the repo, then render, apply, repair and prune each cluster, side by side.
Only what is committed counts, even in a local repo. Progress goes to stderr and
the results to stdout.

Exits with 1 if a cluster failed, is unreachable, degraded or drifted, or has
deletions that wait for approval.`,
		Example: `  reconciler sync --repo . --wait
  reconciler sync --repo git@git.example.com:platform/fleet.git --ref v1.4.0 --cluster edge-1`,
		Args: cobra.NoArgs,
	}
	flags.add(cmd)
	cmd.Flags().StringSliceVar(&clusters, "cluster", nil, "sync only the clusters with these `names`")
	cmd.Flags().BoolVar(&wait, "wait", false, "also wait until every object is healthy")
	cmd.Flags().DurationVar(&timeout, "timeout", 10*time.Minute, "give up after this long")
	cmd.Flags().BoolVar(&adopt, "adopt", false, "take over a cluster or objects that another directory, repo or fleet manages")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if timeout <= 0 {
			return errors.New("--timeout must be above zero")
		}
		options, release, err := flags.open(slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		defer release()
		ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
		defer cancel()
		display := newProgress(cmd.ErrOrStderr())
		options.Clusters, options.Adopt, options.Report, options.Progress = clusters, adopt, display.report, display.advance
		results := map[string]loop.Outcome{}
		err = loop.New(options).Sync(ctx, wait, display.start, func(outcome loop.Outcome) {
			outcome.Changes = display.finish(outcome)
			results[outcome.Record.Cluster] = outcome
		})
		display.close()
		if invalid := new(loop.InvalidError); errors.As(err, &invalid) {
			return found{invalid.Err}
		} else if err != nil {
			return err
		}
		return printResults(cmd, results)
	}
	return cmd
}

func printResults(cmd *cobra.Command, results map[string]loop.Outcome) error {
	out := cmd.OutOrStdout()
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CLUSTER\tPHASE\tAPPLIED\tOBJECTS\tCHANGES")
	var notes []string
	troubled := 0
	for _, name := range slices.Sorted(maps.Keys(results)) {
		outcome := results[name]
		record := outcome.Record
		fmt.Fprintln(table, row(name, string(record.Phase), status.Short(record.AppliedRevision), record.Objects, tally(outcome.Changes)))
		if record.Phase != status.Ready {
			for _, note := range append([]string{record.Message}, outcome.Failures[min(1, len(outcome.Failures)):]...) {
				notes = append(notes, status.OneLine(name+": "+note))
			}
		}
		if record.NeedsAttention() {
			troubled++
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if notes != nil {
		fmt.Fprintf(out, "\n%s\n", strings.Join(notes, "\n"))
	}
	if err := cmd.Context().Err(); err != nil {
		return errors.New("interrupted; the next sync carries on from here")
	} else if troubled > 0 {
		return found{fmt.Errorf("attention is needed on %d of %s", troubled, count(len(results), "cluster"))}
	}
	return nil
}

// row joins a table's cells, which may hold text from a repo or a cluster.
func row(cells ...string) string {
	for i, cell := range cells {
		if cells[i] = status.OneLine(cell); cells[i] == "" {
			cells[i] = "-"
		}
	}
	return strings.Join(cells, "\t")
}

// tally gives "2 created, 1 pruned", or "" for no changes.
func tally(changes []apply.Change) string {
	counts := map[apply.Action]int{}
	for _, change := range changes {
		counts[change.Action]++
	}
	var parts []string
	for _, action := range []apply.Action{apply.Created, apply.Updated, apply.Recreated, apply.Repaired, apply.Pruned} {
		if counts[action] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[action], action))
		}
	}
	return strings.Join(parts, ", ")
}

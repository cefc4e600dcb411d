package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fleetloop/fleetloop/internal/apply"
	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/status"
)

const watchInterval = 2 * time.Second

func statusCommand() *cobra.Command {
	var flags visitFlags
	var watch bool
	var ref string
	cmd := &cobra.Command{
		Use:   "status [DIR]",
		Short: "Show every cluster's status annotations",
		Long: `Read the status ConfigMap of each cluster in the fleet on disk, through the
cluster's proxy. It writes nothing. Exits with 1 if a cluster needs attention.`,
		Example: `  reconciler status fleet-example
  reconciler status -o json
  reconciler status --object Deployment/shop/web`,
		Args: cobra.MaximumNArgs(1),
	}
	flags.add(cmd)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep showing the status as it changes")
	cmd.Flags().StringVar(&ref, "object", "", "show one object, as `KIND/NAMESPACE/NAME` or KIND/NAME, on each cluster and summed over the fleet")
	output := addChoice(cmd, "output", "o", "the format of the status", "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		tour, err := flags.open(args)
		if err != nil {
			return asFinding(err)
		}
		defer tour.close()
		show := func(ctx context.Context, out io.Writer) error {
			return showRecords(ctx, out, tour, output.value == "json")
		}
		if ref != "" {
			renderer := newRenderer()
			defer renderer.Close()
			survey, err := newSurvey(cmd.Context(), tour, renderer, ref)
			if err != nil {
				return err
			}
			show = func(ctx context.Context, out io.Writer) error { return survey.show(ctx, out, output.value == "json") }
		}
		if !watch {
			return show(cmd.Context(), cmd.OutOrStdout())
		}
		return keepShowing(cmd.Context(), cmd.OutOrStdout(), show)
	}
	return cmd
}

// keepShowing prints again whenever the text changes: in place on a terminal, below elsewhere.
func keepShowing(ctx context.Context, out io.Writer, show func(context.Context, io.Writer) error) error {
	var last []byte
	for {
		var text bytes.Buffer
		if err := show(ctx, &text); ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is how a watch ends
		} else if err != nil && text.Len() == 0 {
			return err
		}
		if !bytes.Equal(text.Bytes(), last) {
			if last = text.Bytes(); asTerminal(out) != nil {
				fmt.Fprint(out, "\x1b[H\x1b[2J")
			}
			if _, err := out.Write(last); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchInterval):
		}
	}
}

// A sighting is one cluster's record, and a warning if nothing keeps it up to date.
type sighting struct {
	status.Record
	stale string
}

func showRecords(ctx context.Context, out io.Writer, tour *tour, asJSON bool) error {
	sightings, err := forEach(ctx, tour.clusters, maxVisits, func(cluster *fleet.Cluster) sighting { return readRecord(ctx, tour, cluster) })
	if err != nil {
		return err
	}
	if asJSON {
		err = writeJSON(out, recordsAsJSON(sightings))
	} else {
		err = printRecords(out, sightings)
	}
	if err == nil && slices.ContainsFunc(sightings, func(s sighting) bool { return s.NeedsAttention() || s.stale != "" }) {
		return found{}
	}
	return err
}

func readRecord(ctx context.Context, tour *tour, cluster *fleet.Cluster) sighting {
	var record status.Record
	trouble := tour.visit(cluster, func(client *connect.Client) (err error) {
		record, err = apply.ReadRecord(ctx, client, tour.dir.Settings)
		return err
	})
	switch {
	case trouble != nil:
		return sighting{Record: *trouble}
	case record.Phase == "":
		record.Phase, record.Reason = status.Unknown, status.NeverSynced
		record.Message = fmt.Sprintf("there is no status in %s/%s; run reconciler sync", tour.dir.StatusNamespace, tour.dir.Name)
	case record.Cluster != status.OneLine(cluster.Name):
		record = status.Record{Phase: status.Failed, Reason: status.Mismatch, Message: fmt.Sprintf("this API server is the cluster %q; correct the connection, or after a rename run sync --adopt", record.Cluster)}
	}
	record.Cluster = cluster.Name
	s := sighting{Record: record}
	// A check falls due at most one and a half periods after the last.
	if age := time.Since(record.VerifiedAt); !record.VerifiedAt.IsZero() && record.Phase != status.Suspended && age > 2*tour.dir.Resync.Period(record.VerifiedAt)+time.Minute {
		s.stale = fmt.Sprintf("stale: last verified %s ago; is the reconciler running?", duration.HumanDuration(age.Truncate(time.Minute)))
	}
	return s
}

func recordsAsJSON(sightings []sighting) []map[string]string {
	all := []map[string]string{}
	for _, s := range sightings {
		values := s.Values()
		if s.stale != "" {
			values["stale"] = s.stale
		}
		if s.Hold != nil {
			values["hold"] = s.Hold.Reason
		}
		if s.Hold != nil && !s.Hold.Until.IsZero() {
			values["hold-until"] = s.Hold.Until.Format(time.RFC3339)
		}
		all = append(all, values)
	}
	return all
}

func printRecords(out io.Writer, sightings []sighting) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CLUSTER\tPHASE\tTARGET\tAPPLIED\tOBJECTS\tMESSAGE")
	for _, s := range sightings {
		message := s.Message
		if s.stale != "" {
			message = s.stale + " Its last word: " + message
		}
		fmt.Fprintln(table, row(s.Cluster, string(s.Phase), status.Short(s.TargetRevision), status.Short(s.AppliedRevision), s.Objects, message))
	}
	return table.Flush()
}

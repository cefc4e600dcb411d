package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetloop/fleetloop/internal/apply"
	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/status"
)

func holdCommand() *cobra.Command {
	var flags visitFlags
	var reason string
	var length time.Duration
	cmd := &cobra.Command{
		Use:   "hold [DIR] --reason TEXT",
		Short: "Stop applying to and repairing clusters, without a commit",
		Long: `Annotate each cluster's status ConfigMap so that the reconciler keeps its hands
off, until the hold expires or is released. Without --cluster or --selector it
holds every cluster. Exits with 1 if a cluster could not be held.`,
		Example: `  reconciler hold --cluster edge-1 --reason "debugging the tills" --for 2h`,
		Args:    cobra.MaximumNArgs(1),
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&reason, "reason", "", "why; the cluster's status shows it")
	cmd.Flags().DurationVar(&length, "for", 0, "how long the hold lasts (default: until released)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		hold := &object.Hold{Reason: status.OneLine(reason)}
		if hold.Reason == "" {
			return errors.New("--reason is required; whoever finds the hold will want to know why")
		} else if cmd.Flags().Changed("for") && length <= 0 {
			return errors.New("--for must be above zero")
		} else if length > 0 {
			// Rounded up, since the annotation has whole seconds.
			hold.Until = time.Now().Add(length + time.Second - 1).Truncate(time.Second)
		}
		return setHolds(cmd, &flags, args, hold, "held "+hold.String())
	}
	return cmd
}

func releaseCommand() *cobra.Command {
	var flags visitFlags
	cmd := &cobra.Command{
		Use:   "release [DIR]",
		Short: "Lift the hold on clusters",
		Long: `Remove the hold from each cluster's status ConfigMap. Without --cluster or
--selector it releases every cluster. Holds on single objects stay.`,
		Example: "  reconciler release --cluster edge-1",
		Args:    cobra.MaximumNArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return setHolds(cmd, &flags, args, nil, "released") },
	}
	flags.add(cmd)
	return cmd
}

func setHolds(cmd *cobra.Command, flags *visitFlags, args []string, hold *object.Hold, done string) error {
	tour, err := flags.open(args)
	if err != nil {
		return asFinding(err)
	}
	defer tour.close()
	troubles, err := forEach(cmd.Context(), tour.clusters, maxVisits, func(cluster *fleet.Cluster) *status.Record {
		return tour.visit(cluster, func(client *connect.Client) error {
			return apply.SetHold(cmd.Context(), client, tour.dir.Settings, hold)
		})
	})
	if err != nil {
		return err
	}
	var missed []string
	for i, cluster := range tour.clusters {
		line := done
		if troubles[i] != nil {
			line, missed = "unchanged: "+troubles[i].Message, append(missed, cluster.Name)
		}
		fmt.Fprintln(cmd.OutOrStdout(), status.OneLine(cluster.Name+": "+line))
	}
	if missed != nil {
		return found{fmt.Errorf("nothing changed on %s", strings.Join(missed, ", "))}
	}
	return nil
}

package main

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetloop/fleetloop/internal/apply"
	"github.com/fleetloop/fleetloop/internal/loop"
	"github.com/fleetloop/fleetloop/internal/status"
)

func runCommand() *cobra.Command {
	var flags loopFlags
	var poll time.Duration
	cmd := &cobra.Command{
		Use:   "run --repo URL",
		Short: "Keep every cluster equal to the repo, until stopped",
		Long: `Poll the repo, apply each new commit to every cluster, and repair drift as soon
as a watch sees it. Logs go to stderr. SIGTERM stops it cleanly.`,
		Example: "  reconciler run --repo https://git.example.com/platform/fleet.git --secrets-dir /etc/fleetloop",
		Args:    cobra.NoArgs,
	}
	flags.add(cmd)
	cmd.Flags().DurationVar(&poll, "poll", 15*time.Second, "how often to look for a new commit")
	format := addChoice(cmd, "log-format", "", "the format of the log", "text", "json")
	level := addChoice(cmd, "log-level", "", "debug also logs each object that is written", "info", "debug", "warn", "error")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if poll <= 0 {
			return errors.New("--poll must be above zero")
		}
		var threshold slog.Level
		if err := threshold.UnmarshalText([]byte(level.value)); err != nil {
			return err
		}
		var handler slog.Handler = slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: threshold})
		if format.value == "json" {
			handler = slog.NewJSONHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: threshold})
		}
		log := slog.New(handler)
		options, release, err := flags.open(log)
		if err != nil {
			return err
		}
		defer release()
		options.Report = (&outcomeLog{log: log, last: map[string]string{}}).report
		log.Info("started", "version", versionText(), "repo", options.Repo.String(), "path", options.Path)
		if err := loop.New(options).Run(cmd.Context(), poll); err != nil && cmd.Context().Err() == nil {
			return err
		}
		log.Info("stopped")
		return nil
	}
	return cmd
}

// An outcomeLog logs what each pass changed, and a cluster's status only when it is news.
type outcomeLog struct {
	log *slog.Logger

	mu   sync.Mutex
	last map[string]string
}

func (l *outcomeLog) report(outcome loop.Outcome) {
	record := outcome.Record
	log := l.log.With("cluster", record.Cluster)
	for _, change := range outcome.Changes {
		if change.Action == apply.Pruned || change.Action == apply.Recreated {
			log.Info("object "+string(change.Action), "object", change.ID.String())
		} else {
			log.Debug("object "+string(change.Action), "object", change.ID.String())
		}
	}
	for _, drift := range outcome.Drift {
		log.Warn("drift", "object", drift.ID.String(), "deleted", drift.Deleted, "fields", drift.Fields, "managers", drift.Managers, "repaired", drift.Repaired)
	}
	if changes := tally(outcome.Changes); changes != "" {
		log.Info("wrote to the cluster", "revision", record.ClaimedRevision, "changes", changes)
	}
	if outcome.Inconclusive || !l.isNews(record) {
		return
	}
	write := log.Info
	if record.NeedsAttention() {
		write = log.Warn
	}
	write("status", "phase", record.Phase, "reason", record.Reason, "revision", record.TargetRevision, "message", status.OneLine(record.Message))
	for _, failure := range outcome.Failures[min(1, len(outcome.Failures)):] {
		log.Warn("another failure", "message", status.OneLine(failure))
	}
}

func (l *outcomeLog) isNews(record status.Record) bool {
	story := string(record.Phase) + string(record.Reason) + record.TargetRevision + record.PruneApproval
	if record.Phase != status.Progressing {
		story += record.Message // a rollout's changes with every pod
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	news := l.last[record.Cluster] != story
	l.last[record.Cluster] = story
	return news
}

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/script"
)

const operationNames = "retain, interpretReplica, interpretComponent, reviseReplica, interpretStatus, aggregateStatus, interpretHealth, interpretDependency or healthCheck"

// A trial is one operation on objects from files.
type trial struct {
	operation         interpret.Operation
	desired, observed object.Fields
	items             []interpret.StatusItem
	replicas          int32
}

type interpretFlags struct {
	files                             []string
	operation                         string
	desiredFile, observedFile, status string
	replicas                          int32
	check                             bool
}

func interpretCommand() *cobra.Command {
	var flags interpretFlags
	cmd := &cobra.Command{
		Use:   "interpret -f FILE --operation OP",
		Short: "Try a rule on objects in files",
		Long: `Run one operation of a ResourceInterpreterCustomization or a HealthCheck, in the
same sandbox as the loop does. Where the file has no script for the operation,
the built-in rule answers. A file named - is standard input. Exits with 1 if the script fails.

Operations, in any letter case: ` + operationNames + ".",
		Example: `  reconciler interpret -f rules.yaml --operation retain --desired-file git.yaml --observed-file live.yaml
  reconciler interpret -f rules.yaml --operation healthCheck --observed-file live.yaml -o json
  reconciler interpret -f rules.yaml --check`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringSliceVarP(&flags.files, "filename", "f", nil, "`file` or directory with rules; other objects there are ignored")
	cmd.Flags().StringVar(&flags.operation, "operation", "", "the `operation` to run")
	cmd.Flags().StringVar(&flags.desiredFile, "desired-file", "", "`file` with the object as Git has it")
	cmd.Flags().StringVar(&flags.observedFile, "observed-file", "", "`file` with the object as a cluster has it")
	cmd.Flags().StringVar(&flags.status, "status-file", "", "`file` with each cluster's clusterName and status, for aggregateStatus")
	cmd.Flags().Int32Var(&flags.replicas, "desired-replica", 0, "the replicas to set, for reviseReplica")
	cmd.Flags().BoolVar(&flags.check, "check", false, "only compile every script")
	output := addChoice(cmd, "output", "o", "the format of the result", "yaml", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.check && len(flags.files) == 0 {
			return errors.New("--check needs the rules' file, with -f")
		}
		runner := script.NewRunner()
		defer runner.Close()
		all, err := readRules(cmd, runner, flags.files)
		if err != nil {
			return asFinding(err)
		} else if flags.check {
			fmt.Fprintf(cmd.OutOrStdout(), "%s compiled\n", count(len(all), "script"))
			return nil
		}
		t, err := flags.trial(cmd)
		if err != nil {
			return err
		}
		rules, gvk := interpret.NewRules(runner, all), object.GVKOf(t.desired)
		rules.Strict = true
		if _, scripted := rules.Script(t.operation, gvk); !scripted {
			fmt.Fprintf(cmd.ErrOrStderr(), "no %s script is for %q %q; trying the built-in rule\n", t.operation, gvk.GroupVersion(), gvk.Kind)
		}
		result, err := t.run(cmd.Context(), rules)
		if err != nil {
			return asFinding(err)
		} else if output.value == "json" {
			return writeJSON(cmd.OutOrStdout(), result)
		}
		text, err := yaml.Marshal(result)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	}
	return cmd
}

// parseOperation takes karmadactl's names, and those of the Lua functions.
func parseOperation(name string) (interpret.Operation, error) {
	for alias, operation := range map[string]interpret.Operation{
		"Retain": interpret.Retain, "InterpretReplica": interpret.GetReplicas, "InterpretComponent": interpret.GetComponents,
		"ReviseReplica": interpret.ReviseReplica, "InterpretStatus": interpret.ReflectStatus, "AggregateStatus": interpret.AggregateStatus,
		"InterpretHealth": interpret.InterpretHealth, "InterpretDependency": interpret.GetDependencies, "HealthCheck": interpret.HealthCheck,
	} {
		if strings.EqualFold(name, alias) || strings.EqualFold(name, string(operation)) {
			return operation, nil
		}
	}
	return "", fmt.Errorf("--operation must be %s, not %q", operationNames, name)
}

func (f *interpretFlags) trial(cmd *cobra.Command) (t trial, err error) {
	t.replicas = f.replicas
	if t.operation, err = parseOperation(f.operation); err != nil {
		return t, err
	}
	var desiredErr, observedErr, statusErr error
	t.desired, desiredErr = readObject(cmd, f.desiredFile)
	t.observed, observedErr = readObject(cmd, f.observedFile)
	t.items, statusErr = readStatusItems(cmd, f.status)
	switch err := errors.Join(desiredErr, observedErr, statusErr); {
	case err != nil:
		return t, err
	case t.operation == interpret.Retain && (t.desired == nil || t.observed == nil):
		return t, errors.New("retain needs both --desired-file and --observed-file")
	case t.desired == nil && t.observed == nil:
		return t, errors.New("give the object with --observed-file or --desired-file")
	case t.desired == nil:
		t.desired = t.observed
	case t.observed == nil:
		t.observed = t.desired
	}
	return t, nil
}

// run returns the result under Karmada's keys.
func (t trial) run(ctx context.Context, rules *interpret.Rules) (result object.Fields, err error) {
	result = object.Fields{}
	switch t.operation {
	case interpret.Retain:
		result["retained"], err = rules.Retain(ctx, t.desired, t.observed)
	case interpret.GetReplicas:
		result["replica"], result["requires"], err = rules.Replicas(ctx, t.desired)
	case interpret.GetComponents:
		result["components"], err = rules.Components(ctx, t.desired)
	case interpret.ReviseReplica:
		result["revised"], err = rules.ReviseReplica(ctx, t.desired, t.replicas)
	case interpret.ReflectStatus:
		result["status"], err = rules.Status(ctx, t.observed)
	case interpret.AggregateStatus:
		result["aggregatedStatus"], err = rules.Aggregate(ctx, t.desired, t.items)
	case interpret.InterpretHealth:
		result["healthy"], err = rules.InterpretHealth(ctx, t.observed)
	case interpret.GetDependencies:
		var dependencies []interpret.Dependency
		dependencies, err = rules.Dependencies(ctx, t.desired)
		result["dependencies"] = append([]interpret.Dependency{}, dependencies...)
	case interpret.HealthCheck:
		var health interpret.Health
		if health, err = rules.HealthCheck(ctx, t.observed); errors.Is(err, interpret.ErrNoRule) {
			health, err = rules.Health(ctx, t.observed)
		}
		result["status"], result["message"] = health.State, health.Message
	}
	return result, err
}

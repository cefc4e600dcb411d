package object

import "strings"

// Prefix opens every label and annotation of ours.
const Prefix = "fleetloop.dev/"

// What the reconciler writes on every object that it applies.
const (
	FleetLabel         = Prefix + "fleet"
	RevisionAnnotation = Prefix + "revision"
	DigestAnnotation   = Prefix + "digest"
)

// What users write on their objects.
const (
	OrderAnnotation     = Prefix + "order"
	PruneAnnotation     = Prefix + "prune"
	RecreateAnnotation  = Prefix + "recreate"
	DriftAnnotation     = Prefix + "drift"
	ApplyAnnotation     = Prefix + "apply"
	HoldAnnotation      = Prefix + "hold"
	HoldUntilAnnotation = Prefix + "hold-until"
)

// Other deployers' annotations that mean the same as ours.
const (
	FluxPruneKey        = "kustomize.toolkit.fluxcd.io/prune"
	ArgoSyncOptionsKey  = "argocd.argoproj.io/sync-options"
	ArgoSyncWaveKey     = "argocd.argoproj.io/sync-wave"
	HelmResourcePolicy  = "helm.sh/resource-policy"
	LastAppliedByClient = "kubectl.kubernetes.io/last-applied-configuration"
)

// A DriftMode says what to do when a live object stops matching Git.
type DriftMode string

// The drift modes.
const (
	DriftRepair DriftMode = "repair"
	DriftReport DriftMode = "report"
	DriftIgnore DriftMode = "ignore"
)

// Valid reports whether m is one of the drift modes.
func (m DriftMode) Valid() bool { return m == DriftRepair || m == DriftReport || m == DriftIgnore }

// PruneDisabled reports whether an object asks never to be deleted, in our
// words or in those of Flux, Argo CD or Helm.
func PruneDisabled(labels, annotations map[string]string) bool {
	for option := range strings.SplitSeq(annotations[ArgoSyncOptionsKey], ",") {
		switch strings.ToLower(strings.TrimSpace(option)) {
		case "prune=false", "prune=confirm", "delete=false":
			return true
		}
	}
	for _, marks := range []map[string]string{labels, annotations} {
		if strings.EqualFold(marks[PruneAnnotation], "disabled") || strings.EqualFold(marks[FluxPruneKey], "disabled") {
			return true
		}
	}
	return strings.EqualFold(strings.TrimSpace(annotations[HelmResourcePolicy]), "keep")
}

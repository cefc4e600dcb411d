package apply

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/plan"
)

// The server's errors have few types. All matching of their text is in this file.

// maxCause bounds a server's message, which may quote a whole pod template.
const maxCause = 1500

// A heldError says that a fresh read found a hold.
type heldError struct{ hold *object.Hold }

func (e *heldError) Error() string { return "it is held " + e.hold.String() }

// A refusal is our own definite no.
type refusal string

func (r refusal) Error() string { return string(r) }

// fail records that an item could not be written or checked. The caller holds mu, or runs alone.
func (p *pass) fail(it *item, err error) {
	failure := Failure{ID: it.id, Message: describe(it.source, err), Definite: p.isDefinite(it, err)}
	m := p.remember(it.id)
	m.failure, m.failed = &failure, it.attempt(p.live.Get(it.id))
	p.addFailure(failure)
}

func (p *pass) addFailure(failure Failure) {
	p.failed[failure.ID] = true
	p.result.Failures = append(p.result.Failures, failure)
}

// compareFailures puts first what is most likely the cause of the rest.
func compareFailures(a, b Failure) int {
	if a.Definite != b.Definite && a.Definite {
		return -1
	} else if a.Definite != b.Definite {
		return 1
	}
	return cmp.Or(cmp.Compare(plan.Stage(a.ID), plan.Stage(b.ID)), a.ID.Compare(b.ID))
}

// isDefinite reports whether err would stand even with all the rest of the revision in place.
func (p *pass) isDefinite(it *item, err error) bool {
	var (
		refused refusal
		rule    *interpret.RuleError
		unknown *unknownKindError
	)
	switch crd := p.kinds[it.id.GroupKind()].crd; {
	case errors.As(err, &refused):
		return true
	case errors.As(err, &rule):
		return rule.Lasting
	case errors.As(err, &unknown):
		// An operator may install its own CRDs once it runs.
		return it.id.IsBuiltIn() || crd != nil || !slices.ContainsFunc(p.items, func(other *item) bool {
			e := p.inventory.entries[other.id]
			return other.mapped() && plan.MayAddKinds(other.id) && (e.Seal == "" || !p.isNew() && e.ChangedAt == p.inventory.sequence)
		})
	case crd != nil && p.changes[crd]:
		return false // the old schema may have answered
	case apierrors.IsNotFound(err):
		// For a user who may not escalate, a binding's role must exist.
		awaitsRole := strings.HasSuffix(it.id.Kind, "RoleBinding") && p.anyChange(func(other *item) bool { return strings.HasSuffix(other.id.Kind, "Role") })
		return !awaitsRole && !slices.ContainsFunc(it.needs, func(need *item) bool { return need.id.IsNamespace() && (p.changes[need] || p.suspects[need]) })
	case apierrors.IsForbidden(err), isAdmissionDenial(err):
		return !p.anyChange(func(other *item) bool {
			ownNamespace := other.id.IsNamespace() && other.id.Name == it.id.Namespace
			return other != it && (ownNamespace || plan.Enables(other.id, p.inventory.entries[other.id].Seal == "", isAdmissionDenial(err)))
		})
	}
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) || isSchemaMismatch(err)
}

func (p *pass) anyChange(match func(*item) bool) bool {
	for it := range p.changes {
		if match(it) {
			return true
		}
	}
	return false
}

// isSchemaMismatch finds a misspelt field or a wrong type, which arrives as an internal error.
func isSchemaMismatch(err error) bool {
	return strings.Contains(err.Error(), "failed to create typed patch object")
}

func isAdmissionDenial(err error) bool {
	return strings.Contains(err.Error(), "denied request") || strings.Contains(err.Error(), "denied the request")
}

func causesOf(err error) []metav1.StatusCause {
	var status apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &status) || status.Status().Details == nil {
		return nil
	}
	return status.Status().Details.Causes
}

var immutable = regexp.MustCompile(`immutable|may not change once set|cannot change roleRef|updates to \w+ (spec for fields other than|are forbidden)|pod updates may not change|may not be changed in an update`)

// isImmutable reports whether the server refused to change a field that only a new object can have.
func isImmutable(err error) bool {
	return !isAdmissionDenial(err) && slices.ContainsFunc(causesOf(err), func(cause metav1.StatusCause) bool {
		// The message may quote a value before it gives the reason.
		return immutable.MatchString(cause.Message[max(0, strings.LastIndexAny(cause.Message, `"}`)):]) || cause.Type == metav1.CauseTypeForbidden && immutable.MatchString(cause.Message)
	})
}

// leftoverField returns a field that the server once defaulted and now forbids, or nil.
// Nobody owns such a field, so no apply removes it.
func leftoverField(err error) []string {
	for _, cause := range causesOf(err) {
		if cause.Field == "spec.strategy.rollingUpdate" || cause.Field == "spec.updateStrategy.rollingUpdate" {
			return strings.Split(cause.Field, ".")
		}
	}
	return nil
}

// nullFields returns the paths at which a custom resource's schema met a null.
func nullFields(err error) (paths []string) {
	for _, cause := range causesOf(err) {
		if strings.HasPrefix(cause.Message, `Invalid value: "null": `) {
			paths = append(paths, cause.Field)
		}
	}
	return paths
}

var failedCall = regexp.MustCompile(`failed calling webhook "([^"]+)"`)

// deadWebhook returns the webhook that a message says could not be called, or "".
func deadWebhook(message string) string {
	if match := failedCall.FindStringSubmatch(message); match != nil {
		return match[1]
	}
	return ""
}

// isGone tells an object that does not exist from a version that is not served.
func isGone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// isTakenByItself reports whether a new copy of a Service failed only on the address or port that the live one has.
func isTakenByItself(err error) bool {
	causes := causesOf(err)
	return len(causes) > 0 && !slices.ContainsFunc(causes, func(cause metav1.StatusCause) bool { return !strings.Contains(cause.Message, "already allocated") })
}

var takenNodePort = regexp.MustCompile(`Invalid value: (\d+): provided port is already allocated`)

var (
	typedPatchPrefix = regexp.MustCompile(`failed to create typed patch object \(.*?\): `)
	goValue          = regexp.MustCompile(`&?value\.valueUnstructured\{Value:(.*?)\}`)
	quotedStruct     = regexp.MustCompile(`Invalid value: [\w.]*\{.{200,}\}: `)
)

// describe names the file, the object and the cause, with no Secret value in it.
func describe(source object.Object, err error) string {
	text := goValue.ReplaceAllString(typedPatchPrefix.ReplaceAllString(err.Error(), ""), "$1")
	text = quotedStruct.ReplaceAllString(text, "")
	if source.ID.IsSecret() {
		text = object.Mask(text, object.SecretValues(source.Fields()))
	}
	if len(text) > maxCause {
		text = strings.ToValidUTF8(text[:maxCause], "") + "..."
	}
	switch {
	case isSchemaMismatch(err) && strings.Contains(text, "duplicate entries"):
		text += "; server-side apply needs each once, so remove one with a patch"
	case isSchemaMismatch(err):
		text += "; check the field's spelling, indentation and type"
	case isImmutable(err) && object.String(source.Fields(), "metadata", "annotations", object.RecreateAnnotation) != "true":
		text += "; rename the object, or annotate it " + object.RecreateAnnotation + `: "true" to have it deleted and created again`
	}
	return source.Where() + ": " + text
}

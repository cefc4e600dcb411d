package apply

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/fleetloop/fleetloop/internal/connect"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/object"
)

// SetHold puts a hold on a whole cluster, or with nil lifts it. A cluster can be
// held before its first sync.
func SetHold(ctx context.Context, client *connect.Client, settings fleet.Settings, hold *object.Hold) error {
	s := newStore(client, settings, nil)
	backoff := retry.DefaultBackoff
	backoff.Steps, backoff.Factor = 20, 1.2 // a busy reconciler writes the record often
	return retry.OnError(backoff, func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }, func() error {
		configMap, err := s.get(ctx)
		if err != nil || configMap == nil && hold == nil {
			return err
		} else if configMap == nil {
			configMap = newConfigMap(s.id.Name)
		}
		annotations := object.Strings(configMap.Object, "metadata", "annotations")
		delete(annotations, object.HoldAnnotation)
		delete(annotations, object.HoldUntilAnnotation)
		if hold != nil {
			annotations[object.HoldAnnotation] = hold.Reason
		}
		if hold != nil && !hold.Until.IsZero() {
			annotations[object.HoldUntilAnnotation] = hold.Until.UTC().Format(time.RFC3339)
		}
		configMap.SetAnnotations(annotations)
		if _, err := s.put(ctx, configMap); err != nil {
			return fmt.Errorf("write the status %s: %w", s.id, err)
		}
		return nil
	})
}

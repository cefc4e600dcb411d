package apply

import (
	"context"
	"slices"
	"strings"

	"github.com/fleetloop/fleetloop/internal/object"
)

// A webhook that is down refuses what it covers. It must not block its own fix.

func isWebhookConfiguration(id object.ID) bool {
	return id.Group == "admissionregistration.k8s.io" && strings.HasSuffix(id.Kind, "WebhookConfiguration")
}

// unblockClaim handles a dead webhook that covers the status ConfigMap. It touches
// only configurations that the saved inventory lists, so it can leave nothing untracked.
func (p *pass) unblockClaim(ctx context.Context, refused error) error {
	if deadWebhook(refused.Error()) == "" {
		return nil
	}
	for it := range p.changes {
		if live := p.live.Get(it.id); isWebhookConfiguration(it.id) && live != nil && live.Applied {
			if err := p.settle(ctx, it); err != nil {
				return err
			}
		}
	}
	doomed := p.doomed()
	p.result.Pruning.Held = p.holdBack(doomed)
	return p.removeDeadWebhooks(ctx, slices.DeleteFunc(doomed, p.isHeld), []Failure{{Message: refused.Error()}})
}

// removeDeadWebhooks prunes, ahead of their turn, the configurations that have left
// Git and whose webhooks the failures blame.
func (p *pass) removeDeadWebhooks(ctx context.Context, doomed []object.ID, failures []Failure) error {
	dead := map[string]bool{}
	for _, failure := range failures {
		if name := deadWebhook(failure.Message); name != "" {
			dead[name] = true
		}
	}
	for _, id := range doomed {
		if len(dead) == 0 || !isWebhookConfiguration(id) || p.live.Get(id) == nil {
			continue
		}
		found, err := getObject(ctx, p.endpoint(p.versions(id.GroupKind())[0], id), id.Name)
		if err == nil && slices.ContainsFunc(object.Maps(found.Object, "webhooks"), func(webhook object.Fields) bool { return dead[object.String(webhook, "name")] }) {
			err = p.pruneOne(ctx, id)
		}
		if p.endsPass(ctx, err) {
			return err
		}
	}
	return nil
}

package apply

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetloop/fleetloop/internal/object"
)

// A small inventory is inside the status ConfigMap. A large one is cut into
// parts, each a ConfigMap under a new name, that the status ConfigMap lists.
const (
	inventoryKey = "inventory.json.gz"
	partsKey     = "inventory-parts"
	partLabel    = object.Prefix + "inventory-of"

	maxInline = 128 << 10 // it is sent with every change of status
	maxPart   = 768 << 10
)

func partsOf(configMap *unstructured.Unstructured) []string {
	return strings.Fields(object.String(configMap.Object, "data", partsKey))
}

func packedIn(configMap *unstructured.Unstructured) []byte {
	packed, _ := base64.StdEncoding.DecodeString(object.String(configMap.Object, "binaryData", inventoryKey)) // the server encoded it
	return packed
}

// readInventory treats one that is missing or damaged as empty. That can leave
// an object unpruned, but can never delete one.
func (s *store) readInventory(ctx context.Context, configMap *unstructured.Unstructured) (_ inventory, whole bool, err error) {
	packed := packedIn(configMap)
	for _, name := range partsOf(configMap) {
		part, err := getObject(ctx, s.configMaps(), name)
		if apierrors.IsNotFound(err) {
			break
		} else if err != nil {
			return inventory{}, false, fmt.Errorf("read the inventory in %s: %w", s.id.Namespace, err)
		}
		packed = append(packed, packedIn(part)...)
	}
	decoded, damage := decodeInventory(packed)
	decoded.unsaved = damage != nil
	return decoded, damage == nil, nil
}

// writeInventory puts the inventory in next, or in new parts that next lists. It
// returns the parts to delete once next is saved. Any that exist before that write
// and are not its own belong to a writer that has finished or is bound to fail.
func (s *store) writeInventory(ctx context.Context, next *unstructured.Unstructured) (obsolete []string, err error) {
	packed, err := s.inventory.encode()
	if err != nil {
		return nil, err
	}
	if len(partsOf(next)) > 0 || len(packed) > maxInline {
		if obsolete, err = s.listParts(ctx); err != nil {
			return nil, err
		}
	}
	unstructured.RemoveNestedField(next.Object, "data", partsKey)
	unstructured.RemoveNestedField(next.Object, "binaryData", inventoryKey)
	if len(packed) <= maxInline {
		object.Set(next.Object, base64.StdEncoding.EncodeToString(packed), "binaryData", inventoryKey)
		return obsolete, nil
	}
	var names []string
	for chunk := range slices.Chunk(packed, maxPart) {
		part := newConfigMap(s.id.Name + "-inventory-" + strings.ToLower(rand.Text()[:10]))
		object.Set(part.Object, s.id.Name, "metadata", "labels", partLabel)
		object.Set(part.Object, base64.StdEncoding.EncodeToString(chunk), "binaryData", inventoryKey)
		if _, err := s.put(ctx, part); err != nil {
			return nil, err
		}
		names = append(names, part.GetName())
	}
	object.Set(next.Object, strings.Join(names, "\n"), "data", partsKey)
	return obsolete, nil
}

func (s *store) listParts(ctx context.Context) (names []string, err error) {
	list, err := inTime(ctx, func(ctx context.Context) (*metav1.PartialObjectMetadataList, error) {
		return s.metadata().List(ctx, metav1.ListOptions{LabelSelector: partLabel + "=" + s.id.Name})
	})
	if err != nil {
		return nil, err
	}
	for _, part := range list.Items {
		names = append(names, part.Name)
	}
	return names, nil
}

// deleteParts may fail: the next write of the inventory finds them again.
func (s *store) deleteParts(ctx context.Context, names []string) {
	for _, name := range names {
		_, _ = inTime(ctx, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, s.configMaps().Delete(ctx, name, metav1.DeleteOptions{})
		})
	}
}

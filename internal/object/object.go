package object

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"unique"

	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// An Object is one manifest. It is never modified, and equal content is stored
// once however many clusters render it.
type Object struct {
	ID      ID
	Version string
	// Origin is the repo file that the object came from, for messages.
	Origin string
	// Generated is set when the name ends in a hash of the content.
	Generated bool

	text   unique.Handle[string]
	digest string
}

// New freezes fields, which must have an apiVersion, a kind and a name.
func New(fields Fields, origin string) (Object, error) {
	version, err := schema.ParseGroupVersion(String(fields, "apiVersion"))
	id := IDOf(fields)
	switch {
	case err != nil || version.Version == "":
		return Object{}, fmt.Errorf("%s: apiVersion is missing or malformed; write it as v1 or group/version", id)
	case id.Kind == "":
		return Object{}, errors.New("an object has no kind")
	case id.Name == "":
		return Object{}, fmt.Errorf("a %s has no metadata.name, or one that is not a string; quote a name that looks like a number", id.Kind)
	}
	if namespace := Get(fields, "metadata", "namespace"); namespace != nil && namespace != id.Namespace {
		return Object{}, fmt.Errorf("%s: metadata.namespace is not a string; quote it", id)
	}
	for _, marks := range []string{"labels", "annotations"} {
		// Ours would silently take its place.
		if value := Get(fields, "metadata", marks); value != nil && Map(fields, "metadata", marks) == nil && fmt.Sprint(value) != "[]" {
			return Object{}, fmt.Errorf("%s: metadata.%s must be name: value pairs", id, marks)
		}
	}
	text, err := json.Marshal(fields)
	if err != nil {
		return Object{}, fmt.Errorf("%s: %w", id, err)
	}
	sum := sha256.Sum256(text)
	return Object{
		ID: id, Version: version.Version, Origin: origin,
		text: unique.Make(string(text)), digest: hex.EncodeToString(sum[:16]),
	}, nil
}

// With returns the object with other content and the same provenance.
func (o Object) With(fields Fields) (Object, error) {
	changed, err := New(fields, o.Origin)
	changed.Generated = o.Generated
	return changed, err
}

// Fields returns a copy of the content that the caller may change.
func (o Object) Fields() Fields {
	fields, err := Parse([]byte(o.JSON()))
	if err != nil {
		panic(fmt.Sprintf("%s no longer parses: %v", o.ID, err)) // New wrote this JSON
	}
	return fields
}

// JSON returns the content with its keys sorted.
func (o Object) JSON() string { return o.text.Value() }

// Digest is equal for two objects exactly when their content is.
func (o Object) Digest() string { return o.digest }

// GVK returns the group, version and kind.
func (o Object) GVK() schema.GroupVersionKind { return o.ID.GroupKind().WithVersion(o.Version) }

// Where names the object and its file, to open a message with.
func (o Object) Where() string {
	if o.Origin == "" {
		return o.ID.String()
	}
	return o.Origin + ": " + o.ID.String()
}

// Parse decodes a JSON object, keeping whole numbers as int64.
func Parse(text []byte) (Fields, error) {
	var fields Fields
	err := kjson.Unmarshal(text, &fields)
	return fields, err
}

// IDOf reads the identity of an object as it is written.
func IDOf(fields Fields) ID {
	return ID{
		Group:     GVKOf(fields).Group,
		Kind:      String(fields, "kind"),
		Namespace: String(fields, "metadata", "namespace"),
		Name:      String(fields, "metadata", "name"),
	}
}

// GVKOf reads apiVersion and kind.
func GVKOf(fields Fields) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(String(fields, "apiVersion"), String(fields, "kind"))
}

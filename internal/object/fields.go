package object

import (
	"encoding/json"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Fields is an object, or a part of one, as decoded JSON.
type Fields = map[string]any

// Get returns the value at path, or nil.
func Get(fields Fields, path ...string) any {
	var value any = fields
	for _, key := range path {
		parent, _ := value.(Fields)
		value = parent[key]
	}
	return value
}

// String returns the string at path, or "".
func String(fields Fields, path ...string) string {
	value, _ := Get(fields, path...).(string)
	return value
}

// Int returns the whole number at path, and whether there is one.
func Int(fields Fields, path ...string) (int64, bool) {
	value, ok := Get(fields, path...).(int64)
	return value, ok
}

// Map returns the map at path, uncopied, or nil.
func Map(fields Fields, path ...string) Fields {
	value, _ := Get(fields, path...).(Fields)
	return value
}

// Maps returns the maps in the list at path, uncopied.
func Maps(fields Fields, path ...string) []Fields {
	list, _ := Get(fields, path...).([]any)
	var maps []Fields
	for _, item := range list {
		if m, ok := item.(Fields); ok {
			maps = append(maps, m)
		}
	}
	return maps
}

// Strings returns the string values of the map at path, such as labels.
func Strings(fields Fields, path ...string) map[string]string {
	values := map[string]string{}
	for key, value := range Map(fields, path...) {
		if text, ok := value.(string); ok {
			values[key] = text
		}
	}
	return values
}

// Set stores value at path, creating the maps on the way.
func Set(fields Fields, value any, path ...string) {
	last := len(path) - 1
	for _, key := range path[:last] {
		child, _ := fields[key].(Fields)
		if child == nil {
			child = Fields{}
			fields[key] = child
		}
		fields = child
	}
	fields[path[last]] = value
}

// Convert copies between a Go type and decoded JSON, in either direction.
func Convert[To, From any](from From) (To, error) {
	var to To
	text, err := json.Marshal(from)
	if err != nil {
		return to, err
	}
	err = kjson.Unmarshal(text, &to)
	return to, err
}

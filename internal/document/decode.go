package document

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Decode fills target from root by its json tags, so that Kubernetes' own types
// can be fields. It reports every unknown field and wrong type, and a string
// field gets its scalar exactly as typed: 0042 stays 0042.
//
// A field tagged unsupported:"what" belongs to the format but has no feature
// behind it, and is refused so that nobody relies on it.
func Decode[T any](root *yaml.Node, target *T) Faults {
	var faults Faults
	decode(root, reflect.ValueOf(target).Elem(), "", &faults)
	return faults
}

func decode(node *yaml.Node, target reflect.Value, path string, faults *Faults) {
	node = resolve(node)
	if target.Kind() == reflect.String && node.Kind == yaml.ScalarNode && !isNull(node) {
		target.SetString(node.Value)
		return
	}
	switch kind := target.Kind(); {
	case isNull(node):
	case kind == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		decode(node, target.Elem(), path, faults)
	case kind == reflect.Interface:
		// Nobody looks inside.
	case kind == reflect.Struct && node.Kind == yaml.MappingNode:
		decodeStruct(node, target, path, faults)
	case kind == reflect.Map && node.Kind == yaml.MappingNode:
		target.Set(reflect.MakeMap(target.Type()))
		for _, pair := range Pairs(node) {
			value := reflect.New(target.Type().Elem()).Elem()
			if value.Kind() == reflect.String && pair.Value.Kind == yaml.ScalarNode {
				value.SetString(pair.Value.Value) // even "null" or "~"
			} else {
				decode(pair.Value, value, join(path, pair.Key.Value), faults)
			}
			target.SetMapIndex(reflect.ValueOf(pair.Key.Value).Convert(target.Type().Key()), value)
		}
	case kind == reflect.Slice && node.Kind == yaml.SequenceNode:
		target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			itemPath := fmt.Sprintf("%s[%d]", path, i)
			if isNull(resolve(item)) {
				faults.Addf(itemPath, "the entry is empty; fill it in or remove it")
			}
			decode(item, target.Index(i), itemPath, faults)
		}
	case kind == reflect.Bool && node.Kind == yaml.ScalarNode:
		if node.Decode(target.Addr().Interface()) != nil {
			faults.Addf(path, "must be true or false, not %q", node.Value)
		}
	case target.CanInt() && node.Kind == yaml.ScalarNode:
		number, err := strconv.ParseInt(node.Value, 10, target.Type().Bits())
		if err != nil {
			faults.Addf(path, "must be a whole number, not %q", node.Value)
		}
		target.SetInt(number)
	default:
		faults.Addf(path, "must be %s", describe(target))
	}
}

func decodeStruct(node *yaml.Node, target reflect.Value, path string, faults *Faults) {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(target.Type()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field
		}
	}
	for _, pair := range Pairs(node) {
		name := pair.Key.Value
		field, known := fields[name]
		switch feature := field.Tag.Get("unsupported"); {
		case !known:
			faults.Addf(join(path, name), "unknown field %q; use one of %s", name, strings.Join(supported(fields), ", "))
		case feature != "":
			faults.Addf(join(path, name), "this version does not support %s; remove the field", feature)
		default:
			decode(pair.Value, target.FieldByIndex(field.Index), join(path, name), faults)
		}
	}
}

func supported(fields map[string]reflect.StructField) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(name string) bool {
		return fields[name].Tag.Get("unsupported") != ""
	})
}

func describe(target reflect.Value) string {
	switch target.Kind() {
	case reflect.Struct, reflect.Map:
		return "a mapping of names to values"
	case reflect.Slice:
		return "a list"
	default:
		return "a single value, not a list or a mapping"
	}
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

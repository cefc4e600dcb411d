package apply

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/fleetloop/fleetloop/internal/object"
)

// changedFields lists the paths at which live differs from wanted, leaving out
// what the server keeps for itself. Unless wanted is whole, as a dry-run's reply
// is, only the fields that it has are compared.
func changedFields(live, wanted object.Fields, whole bool) []string {
	d := differ{whole: whole}
	d.walk(essence(live), essence(wanted), "")
	return d.paths
}

func essence(fields object.Fields) object.Fields {
	fields = maps.Clone(fields)
	delete(fields, "status")
	metadata := object.Fields{}
	for _, key := range []string{"labels", "annotations", "finalizers", "ownerReferences"} {
		metadata[key] = object.Get(fields, "metadata", key)
	}
	fields["metadata"] = metadata
	return fields
}

type differ struct {
	whole bool
	paths []string
}

func (d *differ) walk(live, wanted any, path string) {
	liveMap, liveIsMap := live.(object.Fields)
	wantedMap, wantedIsMap := wanted.(object.Fields)
	liveList, _ := live.([]any)
	wantedList, _ := wanted.([]any)
	switch {
	case wanted == nil && !d.whole, reflect.DeepEqual(live, wanted):
	case len(liveMap)+len(wantedMap) > 0 && (liveIsMap || live == nil) && (wantedIsMap || wanted == nil):
		keys := slices.AppendSeq(slices.Collect(maps.Keys(liveMap)), maps.Keys(wantedMap))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			d.walk(liveMap[key], wantedMap[key], path+"."+key)
		}
	case len(wantedList) > 0 && sameItems(liveList, wantedList):
		for i := range wantedList {
			d.walk(liveList[i], wantedList[i], path+label(wantedList, i))
		}
	default:
		d.paths = append(d.paths, strings.TrimPrefix(path, "."))
	}
}

// sameItems reports whether two lists hold the same mappings in the same order, changed or not.
func sameItems(a, b []any) bool {
	for i := range a {
		if _, isMap := a[i].(object.Fields); !isMap || len(a) != len(b) || label(a, i) != label(b, i) {
			return false
		}
	}
	return len(a) == len(b)
}

func label(list []any, i int) string {
	if item, _ := list[i].(object.Fields); object.String(item, "name") != "" {
		return "[name=" + object.String(item, "name") + "]"
	}
	return fmt.Sprintf("[%d]", i)
}

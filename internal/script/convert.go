package script

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	lua "github.com/yuin/gopher-lua"
)

const (
	maxExactFloat = 1 << 53
	maxDepth      = 1000
)

// A converter moves values between JSON and Lua. Lua has one kind of table, no
// null and only floats, so it remembers where each value came from.
type converter struct {
	state     *lua.LState
	originals map[*lua.LTable]any
	// emptyAt holds what the inputs had, {} or [], at each path that was empty.
	emptyAt map[string]any
	// integers are the inputs' numbers that a float cannot hold; "" if two collide.
	integers map[float64]json.Number
}

func newConverter(state *lua.LState) *converter {
	return &converter{state: state, originals: map[*lua.LTable]any{}, emptyAt: map[string]any{}, integers: map[float64]json.Number{}}
}

func (c *converter) fromJSON(text []byte) (lua.LValue, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return c.toLua(value, ""), nil
}

// toLua's path leaves out list indexes, as Karmada's does.
func (c *converter) toLua(value any, path string) lua.LValue {
	switch value := value.(type) {
	case bool:
		return lua.LBool(value)
	case string:
		return lua.LString(value)
	case json.Number:
		number, _ := value.Float64()
		if known, seen := c.integers[number]; seen && known != value {
			c.integers[number] = ""
		} else if math.Abs(number) >= maxExactFloat {
			c.integers[number] = value
		}
		return lua.LNumber(number)
	case []any:
		table := c.state.CreateTable(len(value), 0)
		for _, item := range value {
			table.Append(c.toLua(item, path))
		}
		if len(value) == 0 && c.emptyAt[path] == nil {
			c.emptyAt[path] = value
		}
		c.originals[table] = value
		return table
	case map[string]any:
		table := c.state.CreateTable(0, len(value))
		// pairs follows the order of insertion, and a script should give one result.
		for _, key := range slices.Sorted(maps.Keys(value)) {
			table.RawSetString(key, c.toLua(value[key], path+"."+key))
		}
		if len(value) == 0 {
			c.emptyAt[path] = value
		}
		c.originals[table] = value
		return table
	}
	return lua.LNil
}

// export converts a result. A nested empty table is left out, as Karmada does,
// unless exact is set and the inputs say what it is.
func (c *converter) export(value lua.LValue, exact bool) (any, error) {
	e := exporter{converter: c, exact: exact, seen: map[*lua.LTable]bool{}}
	result, err := e.value(value, nil, "", 0)
	if result == nil && value.Type() == lua.LTTable {
		result = map[string]any{}
	}
	return result, err
}

type exporter struct {
	*converter
	exact bool
	seen  map[*lua.LTable]bool
}

// value returns nil for what is left out. was is what the input had in this place.
func (e exporter) value(value lua.LValue, was any, path string, depth int) (any, error) {
	switch value := value.(type) {
	case *lua.LNilType:
		return nil, nil
	case lua.LBool:
		return bool(value), nil
	case lua.LString:
		return string(value), nil
	case lua.LNumber:
		return e.number(float64(value), was, path)
	case *lua.LTable:
		return e.table(value, path, depth+1)
	}
	return nil, fmt.Errorf("has a %s at %s, which JSON cannot hold", value.Type(), place(path))
}

func (e exporter) number(number float64, was any, path string) (any, error) {
	if literal, ok := was.(json.Number); ok {
		if before, _ := literal.Float64(); before == number {
			return literal, nil
		}
	}
	if literal := e.integers[number]; literal != "" {
		return literal, nil
	}
	if math.IsNaN(number) || math.IsInf(number, 0) {
		return nil, fmt.Errorf("has %v at %s, which JSON cannot hold", number, place(path))
	}
	return number, nil
}

func (e exporter) table(table *lua.LTable, path string, depth int) (any, error) {
	if e.seen[table] {
		return nil, fmt.Errorf("has one table in two places, the second at %s; copy it", place(path))
	} else if depth > maxDepth {
		return nil, errors.New("is nested too deeply")
	}
	e.seen[table] = true
	var names, indexes, others int
	table.ForEach(func(key, _ lua.LValue) {
		switch key.Type() {
		case lua.LTString:
			names++
		case lua.LTNumber:
			indexes++
		default:
			others++
		}
	})
	wasMap, isMap := e.originals[table].(map[string]any)
	wasList, isList := e.originals[table].([]any)
	switch {
	case others > 0 || names > 0 && indexes > 0:
		return nil, fmt.Errorf("has a table with mixed keys at %s; use only names, or only 1 to n", place(path))
	case indexes > 0, e.exact && isList && names == 0 && len(withoutNulls(wasList)) == 0:
		return e.list(table, indexes, wasList, path, depth)
	case names > 0, e.exact && isMap && len(withoutNulls(slices.Collect(maps.Values(wasMap)))) == 0:
		return e.mapping(table, wasMap, path, depth)
	case e.exact:
		return e.emptyAt[path], nil
	}
	return nil, nil
}

func (e exporter) list(table *lua.LTable, length int, was []any, path string, depth int) (any, error) {
	before := withoutNulls(was)
	list := []any{}
	for i := range length {
		item := table.RawGet(lua.LNumber(i + 1))
		if item == lua.LNil {
			return nil, fmt.Errorf("has a list with a gap at %s; use table.remove", place(path))
		}
		var itemWas any
		if i < len(before) {
			itemWas = before[i]
		}
		converted, err := e.value(item, itemWas, path, depth)
		if err != nil {
			return nil, err
		} else if converted != nil {
			list = append(list, converted)
		}
	}
	if e.exact && len(list) == len(before) {
		for i, item := range was {
			if item == nil {
				list = slices.Insert(list, i, nil)
			}
		}
	}
	return list, nil
}

func (e exporter) mapping(table *lua.LTable, was map[string]any, path string, depth int) (any, error) {
	fields := map[string]any{}
	for key, value := range was {
		// A null creationTimestamp is only the mark of a Go serializer.
		if e.exact && value == nil && key != "creationTimestamp" {
			fields[key] = nil
		}
	}
	for key, value := table.Next(lua.LNil); key != lua.LNil; key, value = table.Next(key) {
		converted, err := e.value(value, was[key.String()], path+"."+key.String(), depth)
		if err != nil {
			return nil, err
		} else if converted != nil {
			fields[key.String()] = converted
		}
	}
	return fields, nil
}

func withoutNulls(list []any) []any {
	return slices.DeleteFunc(slices.Clone(list), func(item any) bool { return item == nil })
}

func place(path string) string {
	if path == "" {
		return "its top"
	}
	return path[1:]
}

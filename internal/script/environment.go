package script

import (
	"context"
	"slices"

	lua "github.com/yuin/gopher-lua"
)

// newRun makes a state with no way to files, programs, the environment or other code.
func newRun(ctx context.Context, call Call) *run {
	state := lua.NewState(lua.Options{
		SkipOpenLibs: true, MinimizeStackMemory: true,
		RegistrySize: 1024, RegistryMaxSize: 1 << 20, RegistryGrowStep: 4096, // table.concat pushes every item
	})
	r := &run{state: state, values: newConverter(state)}
	r.lastMatch.Store(new(string))
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenString, lua.OpenMath, lua.OpenOs} {
		open(state)
	}
	state.SetTop(0)

	globals, strings := state.G.Global, state.GetGlobal("string").(*lua.LTable)
	fullOS, safeOS := state.GetGlobal("os"), state.NewTable()
	for _, name := range []string{"time", "date"} {
		safeOS.RawSetString(name, state.GetField(fullOS, name))
	}
	globals.RawSetString("os", safeOS)
	globals.RawSetString("print", state.NewFunction(func(*lua.LState) int { return 0 }))
	globals.RawSetString("require", state.NewFunction(r.require))
	forbid(state, globals, "collectgarbage", "dofile", "getfenv", "load", "loadfile", "loadstring", "module", "newproxy", "setfenv", "_printregs")
	// The string table is also the metatable of every string, so changing it in place closes both ways in.
	forbid(state, strings, "dump")
	for _, name := range []string{"find", "gfind", "gmatch", "gsub", "match"} {
		r.trackMatches(strings, name)
	}
	limitResult(state, "string", "rep", repSize)
	limitResult(state, "table", "concat", concatSize)
	if call.Function != "" {
		// Karmada forbids these as well, so a rule that works here works there.
		forbid(state, globals, "getmetatable", "setmetatable", "rawequal", "rawget", "rawset")
		forbid(state, strings, "gsub", "rep")
	}
	state.SetContext(ctx)
	return r
}

func forbid(state *lua.LState, table *lua.LTable, names ...string) {
	for _, name := range names {
		table.RawSetString(name, state.NewFunction(func(state *lua.LState) int {
			state.RaiseError("%s is not available to this script", name)
			return 0
		}))
	}
}

func (r *run) require(state *lua.LState) int {
	switch name := state.CheckString(1); {
	case name == "kube":
		state.Push(r.kubeModule())
	case slices.Contains([]string{"os", "string", "table", "math"}, name):
		state.Push(state.GetGlobal(name))
	default:
		state.RaiseError("there is no module %q; scripts have kube, os, string, table and math", name)
	}
	return 1
}

// trackMatches changes the function in place, which keeps gmatch's upvalue.
func (r *run) trackMatches(strings *lua.LTable, name string) {
	function := strings.RawGetString(name).(*lua.LFunction)
	match := function.GFunction
	function.GFunction = func(state *lua.LState) int {
		where := state.Where(1)
		r.lastMatch.Store(&where)
		defer r.lastMatch.Store(new(string))
		return match(state)
	}
}

// limitResult refuses a call that would ask for too much memory at once, which
// the sandbox would notice only afterwards.
func limitResult(state *lua.LState, library, name string, size func(*lua.LState) float64) {
	function := state.GetField(state.GetGlobal(library), name).(*lua.LFunction)
	call := function.GFunction
	function.GFunction = func(state *lua.LState) int {
		if size(state) > memoryLimit/4 {
			state.RaiseError("%s.%s would pass the limit of %d MiB of memory", library, name, memoryLimit>>20)
		}
		return call(state)
	}
}

func repSize(state *lua.LState) float64 {
	return float64(len(state.CheckString(1))) * float64(state.CheckNumber(2))
}

func concatSize(state *lua.LState) (size float64) {
	items, separator := state.CheckTable(1), len(state.OptString(2, ""))
	for i := range items.Len() {
		text, _ := items.RawGetInt(i + 1).(lua.LString)
		size += float64(len(text) + separator)
	}
	return size
}

package script

import (
	"encoding/json"
	"math"

	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetloop/fleetloop/internal/object"
)

// kubeModule is what Karmada's scripts get from require("kube").
func (r *run) kubeModule() *lua.LTable {
	return r.state.SetFuncs(r.state.NewTable(), map[string]lua.LGFunction{
		"resourceAdd":             resourceAdd,
		"getResourceQuantity":     getResourceQuantity,
		"accuratePodRequirements": r.accuratePodRequirements,
		"getPodDependencies":      r.getPodDependencies,
	})
}

func resourceAdd(state *lua.LState) int {
	var sum resource.Quantity
	for i := range state.GetTop() {
		sum.Add(quantityArg(state, i+1))
	}
	state.Push(lua.LString(sum.String()))
	return 1
}

func getResourceQuantity(state *lua.LState) int {
	wantArgs(state, 1)
	quantity := quantityArg(state, 1)
	amount := quantity.AsApproximateFloat64()
	if amount < 0 || math.IsInf(amount, 0) {
		state.ArgError(1, "the quantity is negative or too large")
	}
	state.Push(lua.LNumber(amount))
	return 1
}

func (r *run) accuratePodRequirements(state *lua.LState) int {
	wantArgs(state, 1)
	var template corev1.PodTemplateSpec
	if err := json.Unmarshal(r.tableArg(1), &template); err != nil {
		state.ArgError(1, "not a pod template: "+err.Error())
	}
	return r.push(json.Marshal(object.PodRequirements(template.Spec)))
}

func (r *run) getPodDependencies(state *lua.LState) int {
	wantArgs(state, 2)
	template, err := object.Parse(r.tableArg(1))
	if err != nil {
		state.ArgError(1, "not a pod template")
	}
	namespace := "default"
	if state.Get(2) != lua.LNil {
		namespace = state.CheckString(2)
	}
	var dependencies []map[string]string // nil, not empty, when there are none
	for _, id := range object.PodReferences(object.Map(template, "spec"), namespace) {
		dependency := map[string]string{"apiVersion": "v1", "kind": id.Kind, "name": id.Name}
		if namespace != "" {
			dependency["namespace"] = namespace
		}
		dependencies = append(dependencies, dependency)
	}
	return r.push(json.Marshal(dependencies))
}

func wantArgs(state *lua.LState, count int) {
	if state.GetTop() != count {
		state.RaiseError("the function takes %d arguments, not %d", count, state.GetTop())
	}
}

func quantityArg(state *lua.LState, n int) resource.Quantity {
	if state.Get(n) == lua.LNil {
		return resource.Quantity{}
	}
	state.CheckType(n, lua.LTString)
	quantity, err := resource.ParseQuantity(state.CheckString(n))
	if err != nil {
		state.ArgError(n, "not a quantity, such as 500m or 1Gi")
	}
	return quantity
}

func (r *run) tableArg(n int) []byte {
	value, err := r.values.export(r.state.CheckTable(n), false)
	if err != nil {
		r.state.ArgError(n, "it "+err.Error())
	}
	text, err := json.Marshal(value)
	if err != nil {
		r.state.ArgError(n, err.Error())
	}
	return text
}

// push returns JSON to the script. It is not an input, so it has its own converter.
func (r *run) push(text []byte, err error) int {
	var value lua.LValue
	if err == nil {
		value, err = newConverter(r.state).fromJSON(text)
	}
	if err != nil {
		r.state.RaiseError("%v", err)
	}
	r.state.Push(value)
	return 1
}

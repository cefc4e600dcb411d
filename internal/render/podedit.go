package render

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetloop/fleetloop/internal/object"
)

func (p *policy) editPod(spec object.Fields) error {
	for key, value := range p.NodeSelector {
		object.Set(spec, value, "nodeSelector", key)
	}
	for _, field := range []string{"tolerations", "hostAliases"} {
		if list, isList := spec[field].([]any); spec[field] != nil && (!isList || len(list) != len(object.Maps(spec, field))) {
			return fmt.Errorf("its %s must be a list of mappings", field)
		}
	}
	if len(p.HostAliases) > 0 {
		spec["hostAliases"] = mergeAliases(object.Maps(spec, "hostAliases"), p.HostAliases)
	}
	return p.Tolerations.apply(spec)
}

// apply works on the manifest's own maps, so that it keeps the fields that it does not know.
func (e TolerationEdits) apply(spec object.Fields) error {
	if e.Replace == nil && len(e.Remove)+len(e.Add) == 0 {
		return nil
	}
	list := object.Maps(spec, "tolerations")
	var err error
	if e.Replace != nil {
		if list, err = addTolerations(nil, e.Replace); err != nil {
			return err
		}
	}
	for _, match := range e.Remove {
		list = slices.DeleteFunc(list, match.matches)
	}
	if list, err = addTolerations(list, e.Add); err != nil {
		return err
	}
	delete(spec, "tolerations")
	if len(list) > 0 {
		spec["tolerations"], err = object.Convert[[]any](list)
	}
	return err
}

// addTolerations puts a toleration in the place of one for the same taints.
func addTolerations(list []object.Fields, more []corev1.Toleration) ([]object.Fields, error) {
	for _, t := range more {
		fields, err := object.Convert[object.Fields](t)
		if err != nil {
			return nil, err
		}
		same := TolerationMatch{Key: &t.Key, Operator: &t.Operator, Value: &t.Value, Effect: &t.Effect}
		if i := slices.IndexFunc(list, same.matches); i < 0 {
			list = append(list, fields)
		} else if list[i]["tolerationSeconds"] != fields["tolerationSeconds"] {
			list[i] = fields
		}
	}
	return list, nil
}

func (m TolerationMatch) matches(t object.Fields) bool {
	seconds, timed := object.Int(t, "tolerationSeconds")
	return (m.Key == nil || *m.Key == object.String(t, "key")) &&
		(m.Operator == nil || cmp.Or(string(*m.Operator), "Equal") == cmp.Or(object.String(t, "operator"), "Equal")) &&
		(m.Value == nil || *m.Value == object.String(t, "value")) &&
		(m.Effect == nil || string(*m.Effect) == object.String(t, "effect")) &&
		(m.TolerationSeconds == nil || timed && *m.TolerationSeconds == seconds)
}

// mergeAliases gives one entry per IP. A hostname in added leaves the manifest's
// other addresses of the same family, or the pod would go on using the old one.
func mergeAliases(existing []object.Fields, added []corev1.HostAlias) []any {
	moved := func(name string, from netip.Addr) bool {
		leaves := false
		for _, alias := range added {
			to := netip.MustParseAddr(alias.IP) // checked with the policy
			if slices.Contains(alias.Hostnames, strings.ToLower(name)) && to.Is4() == from.Is4() {
				if to == from {
					return false
				}
				leaves = true
			}
		}
		return leaves
	}
	var all []object.Fields
	spelling := map[netip.Addr]string{} // of each address, as first written
	for _, alias := range existing {
		address, err := netip.ParseAddr(object.String(alias, "ip"))
		names, _ := alias["hostnames"].([]any)
		if err == nil && len(names) > 0 {
			names = slices.DeleteFunc(names, func(name any) bool { return moved(fmt.Sprint(name), address) })
			if len(names) == 0 {
				continue
			}
			spelling[address] = cmp.Or(spelling[address], object.String(alias, "ip"))
			alias["ip"], alias["hostnames"] = spelling[address], names
		}
		all = append(all, alias)
	}
	for _, alias := range added {
		address := netip.MustParseAddr(alias.IP)
		spelling[address] = cmp.Or(spelling[address], alias.IP)
		for _, name := range alias.Hostnames {
			all = append(all, object.Fields{"ip": spelling[address], "hostnames": []any{name}})
		}
	}
	return object.MergeHostAliases(all)
}

package render

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
)

//go:embed nodehosts.sh
var nodeHostsScript string

// NodeHostsSpec is the spec of a NodeHosts.
type NodeHostsSpec struct {
	Namespace string `json:"namespace"`
	Image     string `json:"image"`
	Entries   string `json:"entries"`
}

// expandNodeHosts returns the ConfigMap and the DaemonSet that keep the entries on every node.
func expandNodeHosts(o object.Object, root *yaml.Node) (made []object.Object, faults document.Faults, err error) {
	var m interpret.Manifest[NodeHostsSpec]
	faults = document.Decode(root, &m)
	name, namespace := "nodehosts-"+o.ID.Name, cmp.Or(m.Spec.Namespace, "kube-system")
	if len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0 {
		faults.Addf("metadata.name", "must be at most 53 lower-case letters, digits, '-' and '.'")
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		faults.Addf("spec.namespace", "%q is not a namespace name", namespace)
	}
	entries := cleanEntries(m.Spec.Entries, &faults)

	metadata := func() object.Fields {
		fields := object.Fields{"name": name, "namespace": namespace, "labels": object.Fields{"app.kubernetes.io/name": name}}
		for key, value := range object.Strings(o.Fields(), "metadata", "annotations") {
			if strings.HasPrefix(key, object.Prefix) {
				object.Set(fields, value, "annotations", key)
			}
		}
		return fields
	}
	for _, fields := range []object.Fields{
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(), "data": object.Fields{"entries": entries, "sync.sh": nodeHostsScript}},
		{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata(), "spec": nodeHostsDaemon(o.ID.Name, name, cmp.Or(m.Spec.Image, "busybox:1.37"), entries)},
	} {
		frozen, err := object.New(fields, o.Origin)
		if err != nil {
			return nil, nil, err
		}
		made = append(made, frozen)
	}
	return made, faults, nil
}

// cleanEntries keeps addresses and names only. A comment could pass for a block's marker.
func cleanEntries(text string, faults *document.Faults) string {
	var clean strings.Builder
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		} else if !isIP(words[0]) {
			faults.Addf("spec.entries", "line %d: %q is not an IP address; write the address first, then its names", i+1, words[0])
		} else if len(words) == 1 {
			faults.Addf("spec.entries", "line %d: %s has no hostname after it", i+1, words[0])
		}
		for _, name := range words[1:] {
			if isIP(name) {
				faults.Addf("spec.entries", "line %d: a second address, %s; give each its own line, with entries: | and not entries: >", i+1, name)
			} else if len(validation.IsDNS1123Subdomain(strings.TrimSuffix(strings.ToLower(name), "."))) > 0 {
				faults.Addf("spec.entries", "line %d: %q is not a hostname", i+1, name)
			}
		}
		clean.WriteString(strings.Join(words, " ") + "\n")
	}
	return clean.String()
}

func nodeHostsDaemon(block, name, image, entries string) object.Fields {
	type m = object.Fields
	labels := m{"app.kubernetes.io/name": name}
	// A change restarts the pods, so the DaemonSet is healthy only once the nodes have it.
	sum := sha256.Sum256([]byte(nodeHostsScript + entries))
	container := m{
		"name": "sync", "image": image,
		"command": []any{"sh", "/etc/nodehosts/sync.sh", block, "/host/etc/hosts", "/etc/nodehosts/entries"},
		// Root owns the file, so root needs no capability to write it.
		"securityContext": m{
			"runAsUser": 0, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
			"capabilities": m{"drop": []any{"ALL"}}, "seccompProfile": m{"type": "RuntimeDefault"},
		},
		"resources": m{"requests": m{"cpu": "1m", "memory": "8Mi"}, "limits": m{"memory": "32Mi"}},
		"volumeMounts": []any{
			m{"name": "hosts", "mountPath": "/host/etc/hosts"},
			m{"name": "config", "mountPath": "/etc/nodehosts", "readOnly": true},
		},
	}
	return m{
		"selector": m{"matchLabels": labels},
		// Nothing is served, so a node that is offline need not hold up the others.
		"updateStrategy": m{"type": "RollingUpdate", "rollingUpdate": m{"maxUnavailable": "100%"}},
		"template": m{
			"metadata": m{"labels": labels, "annotations": m{"checksum/config": hex.EncodeToString(sum[:8])}},
			"spec": m{
				"automountServiceAccountToken": false, "enableServiceLinks": false,
				"tolerations": []any{m{"operator": "Exists"}},
				"affinity": m{"nodeAffinity": m{"requiredDuringSchedulingIgnoredDuringExecution": m{"nodeSelectorTerms": []any{
					m{"matchExpressions": []any{m{"key": "kubernetes.io/os", "operator": "NotIn", "values": []any{"windows"}}}},
				}}}},
				"containers": []any{container},
				"volumes": []any{
					m{"name": "hosts", "hostPath": m{"path": "/etc/hosts", "type": "File"}},
					m{"name": "config", "configMap": m{"name": name}},
				},
			},
		},
	}
}

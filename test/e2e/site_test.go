package e2e

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"

	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/test/lab"
)

// A site is one test's view of one API server. Objects are named as Kind/name,
// in the test's namespace, or as Kind/namespace/name.
type site struct {
	t      *testing.T
	server *lab.Cluster
	name   string // of the fleet, and of its namespace
}

func newSite(t *testing.T, server *lab.Cluster, name string) *site {
	s := &site{t: t, server: server, name: name}
	s.apply("test", "{apiVersion: v1, kind: Namespace, metadata: {name: NS}}")
	return s
}

func (s *site) expand(text string) string { return strings.ReplaceAll(text, "NS", s.name) }

func (s *site) api(ref string) (dynamic.ResourceInterface, string) {
	parts := strings.Split(s.expand(ref), "/")
	kind, namespace := parts[0], s.name
	if len(parts) == 3 {
		namespace = parts[1]
	}
	version := schema.GroupVersion{Version: "v1"}
	switch kind {
	case "Namespace", "Node":
		namespace = ""
	case "Deployment", "StatefulSet", "DaemonSet":
		version.Group = "apps"
	case "Job":
		version.Group = "batch"
	case "Widget":
		version.Group = s.name + ".example.com"
	case "Gadget":
		version.Group, namespace = s.name+".example.com", ""
	case "CustomResourceDefinition":
		version.Group, namespace = "apiextensions.k8s.io", ""
	case "ClusterRole":
		version.Group, namespace = "rbac.authorization.k8s.io", ""
	case "ValidatingWebhookConfiguration":
		version.Group, namespace = "admissionregistration.k8s.io", ""
	}
	resource, _ := meta.UnsafeGuessKindToResource(version.WithKind(kind))
	return s.server.Client.Resource(resource).Namespace(namespace), parts[len(parts)-1]
}

// get returns nil for an object that does not exist.
func (s *site) get(ref string) *unstructured.Unstructured {
	s.t.Helper()
	api, name := s.api(ref)
	found, err := api.Get(s.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	check(s.t, err)
	return found
}

// field evaluates a JSONPath such as .spec.replicas, and is "" for what is absent.
func (s *site) field(ref, path string) string {
	s.t.Helper()
	found := s.get(ref)
	if found == nil {
		return ""
	}
	query := jsonpath.New(ref).AllowMissingKeys(true)
	check(s.t, query.Parse("{"+path+"}"))
	var text bytes.Buffer
	check(s.t, query.Execute(&text, found.Object))
	return text.String()
}

func (s *site) want(ref, path, value string) {
	s.t.Helper()
	wantEqual(s.t, ref+" "+path, s.field(ref, path), s.expand(value))
}

func (s *site) await(ref, path, value string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("%s %s is %q", ref, path, value), func() bool { return s.field(ref, path) == s.expand(value) })
}

// exists counts a namespace that is being deleted as gone: no controller finishes the job.
func (s *site) exists(ref string) bool {
	s.t.Helper()
	found := s.get(ref)
	return found != nil && found.GetDeletionTimestamp() == nil
}

func (s *site) wantPresent(refs ...string) {
	s.t.Helper()
	for _, ref := range refs {
		wantEqual(s.t, "existence of "+ref, s.exists(ref), true)
	}
}

func (s *site) wantAbsent(refs ...string) {
	s.t.Helper()
	for _, ref := range refs {
		wantEqual(s.t, "existence of "+ref, s.exists(ref), false)
	}
}

func (s *site) awaitAbsent(ref string) {
	s.t.Helper()
	eventually(s.t, ref+" is gone", func() bool { return !s.exists(ref) })
}

// names lists the objects of a kind that have the fleet's label.
func (s *site) names(kind string) (names []string) {
	s.t.Helper()
	api, _ := s.api(kind + "/")
	for _, item := range must(api.List(s.t.Context(), metav1.ListOptions{LabelSelector: object.FleetLabel + "=" + s.name}))(s.t).Items {
		names = append(names, item.GetName())
	}
	return names
}

// apply is a forced server-side apply by another manager.
func (s *site) apply(manager, manifest string) {
	s.t.Helper()
	var o unstructured.Unstructured
	check(s.t, yaml.Unmarshal([]byte(s.expand(manifest)), &o))
	api, name := s.api(o.GetKind() + "/" + o.GetName())
	must(api.Apply(s.t.Context(), name, &o, metav1.ApplyOptions{FieldManager: s.expand(manager), Force: true}))(s.t)
}

// patch is a merge patch, written as YAML, by another manager.
func (s *site) patch(manager, ref, change string, subresources ...string) {
	s.t.Helper()
	api, name := s.api(ref)
	text := must(yaml.YAMLToJSON([]byte(s.expand(change))))(s.t)
	must(api.Patch(s.t.Context(), name, types.MergePatchType, text, metav1.PatchOptions{FieldManager: s.expand(manager)}, subresources...))(s.t)
}

func (s *site) delete(ref string) {
	s.t.Helper()
	api, name := s.api(ref)
	check(s.t, api.Delete(s.t.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), PropagationPolicy: new(metav1.DeletePropagationBackground)}))
}

func (s *site) kubectl(args ...string) string {
	s.t.Helper()
	return s.kubectlWith("", args...)
}

func (s *site) kubectlWith(stdin string, args ...string) string {
	s.t.Helper()
	return must(s.server.Kubectl(s.expand(stdin), append([]string{"--namespace", s.name}, args...)...))(s.t)
}

func (s *site) markReady() { check(s.t, s.server.MarkReady(s.t.Context(), s.name)) }

func annotation(key string) string { return `.metadata.annotations.fleetloop\.dev/` + key }

func (s *site) status(key string) string {
	s.t.Helper()
	return s.field("ConfigMap/NS", annotation(key))
}

// wantStatus and awaitStatus take pairs of key and value.
func (s *site) wantStatus(pairs ...string) {
	s.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		s.want("ConfigMap/NS", annotation(pairs[i]), pairs[i+1])
	}
}

func (s *site) awaitStatus(pairs ...string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint("the status has ", pairs), func() bool {
		found := s.get("ConfigMap/NS")
		for i := 0; i < len(pairs); i += 2 {
			if found == nil || found.GetAnnotations()[object.Prefix+pairs[i]] != pairs[i+1] {
				return false
			}
		}
		return true
	})
}

func (s *site) awaitInStatus(key, part string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("%s has %q", key, part), func() bool { return strings.Contains(s.status(key), s.expand(part)) })
}

package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/secrets"
)

// A Cluster is one directory under clusters/, with the fleet's defaults merged in.
type Cluster struct {
	Name string
	// Err says what is wrong with its settings. The fields below are then unset.
	Err error

	File       string // its cluster.yaml, or its directory without one
	Labels     map[string]string
	Connection Connection
	Drift      object.DriftMode
	Suspend    bool
	Budget     Budget

	Overlay string // the directory to build, from the repo's top
	Vars    map[string]string
	// OverlayErr says why there is nothing to build. The settings still hold.
	OverlayErr error
}

// A Connection says how to reach a cluster.
type Connection struct {
	Context     string // empty with InCluster
	InCluster   bool
	ProxyURL    string
	ProxyHeader map[string]string
	ProxySecret string
}

// VarName is the pattern of a variable's name.
const VarName = `[A-Za-z_][A-Za-z0-9_-]*`

var varNamePattern = regexp.MustCompile(`^` + VarName + `$`)

func loadCluster(files fs.FS, top, name string, settings Settings) *Cluster {
	dir := path.Join(top, "clusters", name)
	m, err := read[ClusterSpec](files, dir, "Cluster")
	if err == nil {
		err = m.report(checkCluster(m, name))
	}
	if err != nil {
		return &Cluster{Name: name, Err: err}
	}
	var spec ClusterSpec
	for _, layer := range matching(settings.defaults, m.Metadata.Labels) {
		spec = spec.beneath(layer)
	}
	spec = spec.beneath(m.Spec)
	c := &Cluster{
		Name: name, File: cmp.Or(m.file, dir), Labels: m.Metadata.Labels, Vars: spec.Vars,
		Drift:   cmp.Or(spec.Drift, object.DriftRepair),
		Suspend: settings.suspend || ptr.Deref(spec.Suspend, false),
		Budget:  settings.budget,
		Connection: Connection{
			InCluster: ptr.Deref(spec.Connection.InCluster, false), ProxyURL: spec.Connection.ProxyURL,
			ProxyHeader: spec.Connection.ProxyHeader, ProxySecret: spec.Connection.ProxySecret,
		},
	}
	c.Budget.Approvals = matching(settings.approvals, c.Labels)
	if !c.Connection.InCluster {
		c.Connection.Context = cmp.Or(spec.Connection.Context, name)
	}
	if c.Overlay, err = findOverlay(files, dir, m.Spec.Overlay, spec.Overlay); err != nil {
		c.OverlayErr = document.Problemf(c.File, document.Find(m.root, "spec.overlay").Line, "%v", err)
	}
	return c
}

// findOverlay prefers the cluster's own kustomization to an overlay from the defaults.
func findOverlay(files fs.FS, dir, own, merged string) (string, error) {
	hasKustomization := slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool {
		_, err := fs.Stat(files, path.Join(dir, name))
		return !errors.Is(err, fs.ErrNotExist)
	})
	switch {
	case hasKustomization && own != "":
		return "", errors.New("spec.overlay is set and the directory has a kustomization too; keep one of them")
	case hasKustomization:
		return dir, nil
	case merged == "":
		return "", errors.New("the cluster has no kustomization.yaml and no spec.overlay; add one of them, or start the directory's name with _ if it is not a cluster")
	}
	overlay := path.Join(dir, merged)
	if info, err := fs.Stat(files, overlay); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return "", fmt.Errorf("spec.overlay: there is no directory %s; the path starts at the cluster's own directory", overlay)
	} else if err != nil {
		return "", fmt.Errorf("spec.overlay: %w", err)
	}
	return overlay, nil
}

// beneath returns s with everything that over sets. Maps merge by key.
func (s ClusterSpec) beneath(over ClusterSpec) ClusterSpec {
	if over.Connection.Context != "" {
		s.Connection.InCluster = nil
	}
	return ClusterSpec{
		Overlay: cmp.Or(over.Overlay, s.Overlay),
		Vars:    mergeMaps(s.Vars, over.Vars),
		Drift:   cmp.Or(over.Drift, s.Drift),
		Suspend: cmp.Or(over.Suspend, s.Suspend),
		Connection: ConnectionSpec{
			Context:     cmp.Or(over.Connection.Context, s.Connection.Context),
			InCluster:   cmp.Or(over.Connection.InCluster, s.Connection.InCluster),
			ProxyURL:    cmp.Or(over.Connection.ProxyURL, s.Connection.ProxyURL),
			ProxyHeader: mergeMaps(s.Connection.ProxyHeader, over.Connection.ProxyHeader),
			ProxySecret: cmp.Or(over.Connection.ProxySecret, s.Connection.ProxySecret),
		},
	}
}

func mergeMaps(under, over map[string]string) map[string]string {
	if len(under) == 0 {
		return over
	}
	merged := maps.Clone(under)
	maps.Copy(merged, over)
	return merged
}

func checkCluster(m manifest[ClusterSpec], name string) (faults document.Faults) {
	if got := m.Metadata.Name; got != "" && got != name {
		faults.Addf("metadata.name", "is %q, but the directory is %q; make them equal", got, name)
	}
	for _, key := range slices.Sorted(maps.Keys(m.Metadata.Labels)) {
		for _, cause := range append(validation.IsQualifiedName(key), validation.IsValidLabelValue(m.Metadata.Labels[key])...) {
			faults.Addf("metadata.labels."+key, "%s", cause)
		}
	}
	m.Spec.check("spec", &faults)
	return faults
}

func (s ClusterSpec) check(at string, faults *document.Faults) {
	if path.IsAbs(s.Overlay) {
		faults.Addf(at+".overlay", "must be relative to the cluster's directory, such as ../../profiles/store")
	}
	if s.Drift != "" && !s.Drift.Valid() {
		faults.Addf(at+".drift", "must be repair, report or ignore, not %q", s.Drift)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Vars)) {
		if !varNamePattern.MatchString(name) {
			faults.Addf(at+".vars."+name, "a name has letters, digits, '_' and '-', and does not start with a digit")
		}
	}
	s.Connection.check(at+".connection", faults)
}

func (c ConnectionSpec) check(at string, faults *document.Faults) {
	if c.Context != "" && ptr.Deref(c.InCluster, false) {
		faults.Addf(at+".inCluster", "context is set too; keep one of them")
	}
	if strings.Contains(c.ProxyURL, "@") {
		faults.Addf(at+".proxyURL", "holds credentials, which do not belong in Git; put them in --secrets-dir and name them with proxySecret")
	} else if c.ProxyURL != "" && c.ProxyURL != Direct {
		if _, err := ParseProxyURL(c.ProxyURL); err != nil {
			faults.Addf(at+".proxyURL", "%q %v, or direct", c.ProxyURL, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.ProxyHeader)) {
		if strings.EqualFold(name, "Proxy-Authorization") {
			faults.Addf(at+".proxyHeader."+name, "is a credential, which does not belong in Git; put it in proxies/<name>/header.%s under --secrets-dir", name)
		} else if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(c.ProxyHeader[name]) {
			faults.Addf(at+".proxyHeader."+name, "is not a valid HTTP header; use a name without spaces and a value on one line")
		}
	}
	if c.ProxySecret != "" {
		if err := secrets.CheckProxyName(c.ProxySecret); err != nil {
			faults.Addf(at+".proxySecret", "%v", err)
		}
	}
}

// ParseProxyURL checks a proxy's address. Its error never quotes the text.
func ParseProxyURL(text string) (*url.URL, error) {
	proxy, err := url.Parse(text)
	if err != nil || proxy.Hostname() == "" || strings.Trim(proxy.Path, "/") != "" ||
		!slices.Contains([]string{"http", "https", "socks5", "socks5h"}, proxy.Scheme) {
		return nil, errors.New("is not a proxy's address; write scheme://host:port with http, https, socks5 or socks5h")
	}
	return proxy, nil
}
